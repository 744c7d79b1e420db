// Landing pads, cleanups, rethrows, virtual calls and thunks.
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "common.h"

namespace {

int cleanups;

struct Guard {
	NOINLINE ~Guard() { cleanups++; }
};

struct Named {
	virtual ~Named() = default;
	std::string name = "a name too long to be stored inline";
};

struct Checker {
	virtual ~Checker() = default;
	virtual int check(int n) const = 0;
};

// Checker is the second base, so calls through it pass a thunk.
struct Strict : Named, Checker {
	NOINLINE int check(int n) const override {
		Guard guard;
		if (n == 1)
			throw std::range_error(name);
		if (n == 2)
			throw n;
		return n;
	}
};

NOINLINE int rethrows(const std::function<int(int)> &f, int n) {
	std::vector<int> scratch(n + 3);
	ESCAPE(scratch.data());
	try {
		return f(n);
	} catch (int) {
		Guard guard;
		throw;
	}
}

} // namespace

// First run after every throw, so its callers show any frame that was left behind.
extern "C" NOINLINE int verdict(int caught) { return caught != 3 || cleanups != 4; }

int main() {
	std::unique_ptr<Checker> checker = std::make_unique<Strict>();
	Checker *hidden = checker.get();
	OPAQUE(hidden);
	int caught = 0;
	for (int n = 0; n < 3; n++) {
		try {
			rethrows([hidden](int m) { return hidden->check(m) + 1; }, n);
		} catch (const std::exception &e) {
			caught += e.what()[0] == 'a';
		} catch (...) {
			caught += 2;
		}
	}
	return verdict(caught);
}

// Enough templates, lambdas and exceptions for deep inlining and cold parts.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace shop {
namespace {
struct Item {
	std::string name;
	double price;
	bool operator<(const Item &other) const { return price < other.price; }
};
} // namespace

template <class Key> double total(const std::map<Key, std::deque<Item>> &shelves, const std::function<bool(const Item &)> &wanted) {
	std::vector<Item> found;
	for (const auto &shelf : shelves)
		std::copy_if(shelf.second.begin(), shelf.second.end(), std::back_inserter(found), wanted);
	if (found.empty())
		throw std::runtime_error("nothing on " + std::to_string(shelves.size()) + " shelves");
	std::stable_sort(found.begin(), found.end());
	std::sort(found.begin(), found.end(), [](const Item &a, const Item &b) { return a.name < b.name; });
	return found.front().price + found.back().price;
}

// The linker drops this one, and leaves its debug information at address 0.
double unused(std::vector<double> prices) {
	std::stable_sort(prices.begin(), prices.end());
	return prices.at(3);
}
} // namespace shop

int main(int argc, char **argv) {
	std::map<int, std::deque<shop::Item>> byNumber;
	std::map<std::string, std::deque<shop::Item>> byName;
	for (int i = 0; i < argc; i++) {
		byNumber[i % 3].push_front({argv[i], i * 1.5});
		byName[argv[i]].push_back({argv[0], i * 2.5});
	}
	try {
		auto cheap = [argc](const shop::Item &item) { return item.price < argc; };
		return shop::total(byNumber, cheap) + shop::total(byName, cheap);
	} catch (const std::exception &e) {
		return e.what()[0];
	}
}

function fib(n) {
  return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

function sortTexts() {
  return Array.from({ length: 100000 }, (_, i) => JSON.stringify({ i })).sort();
}

for (const end = Date.now() + 1000; Date.now() < end; ) {
  sortTexts();
  fib(32);
}

import time


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def sort_texts() -> list[str]:
    return sorted(str(i) for i in range(100000))


while time.process_time() < 1:
    sort_texts()
    fib(24)

package backtrace

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// This file knows, for signatures, which code is the system's or a language's and not the program's.

// anyOf matches a whole name by any of the patterns, which are apart by white space.
func anyOf(patterns string) func(name string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:` + strings.Join(strings.Fields(patterns), "|") + `)$`)
	})
	return func(name string) bool { return compiled().MatchString(name) }
}

// isSystemModule takes a stableModuleName.
var isSystemModule = anyOf(`
	lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|c\+\+_shared|unwind|std|[altm]san|ubsan|hwasan)\.so  libclang_rt\..*
	ld\.so  ld-(linux|musl).*  ld64\.so  libc\.musl.*  linker(64)?  \[vdso\]  linux-(vdso|gate).*
	(ntdll|kernel32|kernelbase|ucrtbased?|msvcrt|msvc[rp]\d+d?|vcruntime\d+(_1)?d?)\.dll
	dyld  libdyld\.dylib  libsystem_\w+\.dylib  lib(c\+\+|c\+\+abi|objc\.a|unwind)\.dylib`)

// isSystemFunction is for what is linked or inlined into a program. C reserves the names that start with two underscores.
func isSystemFunction(name string) bool { return isInRuntime(name) || isAborting(name) }

var isInRuntime = anyOf(`
	__.*  _IO_.*  _int_\w+  _Unwind_.*  _start  start_thread  clone3?  (mem|str)(cpy|move|set|cmp|len|chr)
	(std|core|alloc|panic_abort|panic_unwind)::.*  rust_(panic|begin_unwind)  runtime\..*  internal/.*
	(crashpad|crash_reporter|google_breakpad)::.*  invoke_main  w?(main|WinMain)CRTStartup`)

// isAborting takes the functions that end a process or report why, and the
// allocator's, which finds that the heap is damaged. glibc has several names for each.
func isAborting(name string) bool {
	name = strings.TrimLeft(strings.TrimPrefix(name, "__GI_"), "_")
	return isAbortingName(strings.TrimPrefix(name, "libc_"))
}

var isAbortingName = anyOf(`
	abort  raise  gsignal  t?g?kill  pthread_kill  assert(2|_fail|_rtn|_perror_fail)?  wassert
	stack_chk_fail(_local)?  fortify_fail  chk_fail  android_log_assert  abort_message
	malloc_printerr  c?free  [mc]alloc  realloc  operator\s(new|delete)(\[\])?
	std::terminate  cxa_(throw|rethrow|pure_virtual|call_terminate)  clang_call_terminate  CxxThrowException  RaiseException  purecall
	invalid_parameter(_noinfo(_noreturn)?)?  invoke_watson  report_gsfailure  objc_exception_throw
	core::panicking::.*  std::panicking::(begin_panic|rust_panic).*  std::process::abort  runtime\.(gopanic|throw|fatal)  panic
	[amt]san_report_.*  ubsan_handle_.*  g_assertion_message.*  qt_assert(_x)?  qFatal  QMessageLogger::fatal
	.*::LogMessageFatal::~LogMessageFatal  logging::(CheckError::~CheckError|CheckFailure)  base::ImmediateCrash`)

// isEntry takes the functions whose callers are all the system's.
func isEntry(name string) bool {
	return slices.Contains([]string{"main", "wmain", "WinMain", "wWinMain", "main.main"}, name)
}

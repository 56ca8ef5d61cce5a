// The hooks that code compiled with -d=libfuzzer calls. backtalk-go adds this file to Go's package
// runtime. Go's own hooks for libFuzzer would copy both strings of every comparison, and cut them
// at a zero byte. runtime_go.c has the other half, and mirrors the structures here.
package runtime

import "unsafe"

//go:linkname backtalkAttach backtalk_go_attach
//go:cgo_import_static backtalk_go_attach
var backtalkAttach byte

//go:linkname backtalkLogNumbers backtalk_go_log_numbers
//go:cgo_import_static backtalk_go_log_numbers
var backtalkLogNumbers byte

//go:linkname backtalkLogStrings backtalk_go_log_strings
//go:cgo_import_static backtalk_go_log_strings
var backtalkLogStrings byte

// The linker puts these two at the start and the end of the counters.
//
//go:linkname backtalkCounters internal/fuzz._counters
var backtalkCounters [0]byte

//go:linkname backtalkCountersEnd internal/fuzz._ecounters
var backtalkCountersEnd [0]byte

var backtalk struct {
	start, end      unsafe.Pointer
	pageSize        uintptr
	logsComparisons *uint32
}

func init() {
	backtalk.start = unsafe.Pointer(&backtalkCounters)
	backtalk.end = unsafe.Pointer(&backtalkCountersEnd)
	backtalk.pageSize = physPageSize
	asmcgocall(unsafe.Pointer(&backtalkAttach), unsafe.Pointer(&backtalk))
}

//go:nosplit
func backtalkIsLogging() bool {
	return backtalk.logsComparisons != nil && *backtalk.logsComparisons != 0
}

//go:nosplit
func backtalkNumbers(first, second uint64, site uint, size, isConstant uint8) {
	if backtalkIsLogging() {
		arguments := [...]uint64{first, second, uint64(site), uint64(size), uint64(isConstant)}
		asmcgocall(unsafe.Pointer(&backtalkLogNumbers), unsafe.Pointer(&arguments))
	}
}

//go:nosplit
func libfuzzerTraceCmp1(a, b uint8, site uint) { backtalkNumbers(uint64(a), uint64(b), site, 1, 0) }

//go:nosplit
func libfuzzerTraceCmp2(a, b uint16, site uint) { backtalkNumbers(uint64(a), uint64(b), site, 2, 0) }

//go:nosplit
func libfuzzerTraceCmp4(a, b uint32, site uint) { backtalkNumbers(uint64(a), uint64(b), site, 4, 0) }

//go:nosplit
func libfuzzerTraceCmp8(a, b uint64, site uint) { backtalkNumbers(a, b, site, 8, 0) }

// The constant comes first here, and second in the log.
//
//go:nosplit
func libfuzzerTraceConstCmp1(a, b uint8, site uint) { backtalkNumbers(uint64(b), uint64(a), site, 1, 1) }

//go:nosplit
func libfuzzerTraceConstCmp2(a, b uint16, site uint) { backtalkNumbers(uint64(b), uint64(a), site, 2, 1) }

//go:nosplit
func libfuzzerTraceConstCmp4(a, b uint32, site uint) { backtalkNumbers(uint64(b), uint64(a), site, 4, 1) }

//go:nosplit
func libfuzzerTraceConstCmp8(a, b uint64, site uint) { backtalkNumbers(b, a, site, 8, 1) }

//go:nosplit
func libfuzzerHookStrCmp(a, b string, site uint) {
	if backtalkIsLogging() {
		arguments := [...]string{a, b}
		asmcgocall(unsafe.Pointer(&backtalkLogStrings), unsafe.Pointer(&arguments))
	}
}

//go:nosplit
func libfuzzerHookEqualFold(a, b string, site uint) { libfuzzerHookStrCmp(a, b, site) }

//go:build linux && amd64

package trace

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

const gdbSIGTRAP = 5

// emulated steps a guest of qemu-user, in GDB's remote serial protocol.
type emulated struct {
	cpu     *cpu
	cmd     *exec.Cmd
	memory  *memory
	socket  *os.File
	replies *bufio.Reader
	ack     string // owed for the last reply

	packet   []byte   // all the registers, as last read
	handlers []uint64 // of signals, as given to rt_sigaction
}

func launchEmulated(ctx context.Context, c *cpu, path string, args []string) (stepper, *memory, state, error) {
	dir, err := os.MkdirTemp("", "trace")
	if err != nil {
		return nil, nil, state{}, err
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "gdb")
	// The library path keeps the host's ld.so.cache from offering other libraries.
	options := []string{"-g", socket, "-L", c.sysroot, "-E", "LD_LIBRARY_PATH=" + c.sysroot + "/lib"}
	var base uint64
	if c.word == 4 {
		base = 1 << 32
		options = append(options, "-B", fmt.Sprintf("%#x", base))
	}
	e := &emulated{cpu: c, cmd: exec.CommandContext(ctx, c.qemu[0], slices.Concat(c.qemu[1:], options, []string{path}, args)...)}
	var stderr bytes.Buffer
	e.cmd.Env, e.cmd.Stderr = environment, &stderr
	e.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := e.cmd.Start(); err != nil {
		return nil, nil, state{}, err
	}
	var first state
	if err = e.connect(socket); err == nil {
		_, err = e.exchange("qXfer:features:read:target.xml:0,100") // Without this, qemu-ppc64le fails to list its registers.
	}
	if err == nil {
		first, err = e.resume("?")
	}
	if err == nil {
		e.memory, err = openMemory(e.cmd.Process.Pid, base)
	}
	if err != nil {
		e.kill()
		err = fmt.Errorf("%s: %w\n%s", c.qemu[0], err, &stderr)
	}
	return e, e.memory, first, err
}

// connect waits for qemu to listen. The socket blocks, because each step is two
// exchanges and the network poller would add a wake-up to both.
func (e *emulated) connect(path string) error {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	e.socket = os.NewFile(uintptr(fd), path)
	e.replies = bufio.NewReader(e.socket)
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		if err := syscall.Connect(fd, &syscall.SockaddrUnix{Name: path}); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// kill ignores errors, which only say that qemu has already gone.
func (e *emulated) kill() {
	_ = e.cmd.Process.Kill()
	_ = e.cmd.Wait()
	e.socket.Close()
}

// exchange sends a packet and returns the reply's body.
func (e *emulated) exchange(request string) (string, error) {
	var sum byte
	for _, b := range []byte(request) {
		sum += b
	}
	if _, err := fmt.Fprintf(e.socket, "%s$%s#%02x", e.ack, request, sum); err != nil {
		return "", err
	}
	e.ack = "+"
	if _, err := e.replies.ReadSlice('$'); err != nil {
		return "", fmt.Errorf("the reply to %q: %w", request, err)
	}
	body, err := e.replies.ReadString('#')
	if err == nil {
		_, err = e.replies.Discard(2) // the checksum
	}
	if err != nil {
		return "", fmt.Errorf("the reply to %q: %w", request, err)
	}
	return body[:len(body)-1], nil
}

func (e *emulated) command(format string, args ...any) error {
	request := fmt.Sprintf(format, args...)
	reply, err := e.exchange(request)
	if err == nil && reply != "OK" {
		err = fmt.Errorf("qemu answers %q to %q", reply, request)
	}
	return err
}

// resume sends a request that ends in a stop reply.
func (e *emulated) resume(request string) (state, error) {
	reply, err := e.exchange(request)
	if err != nil {
		return state{}, err
	}
	number, err := strconv.ParseUint(reply[min(1, len(reply)):min(3, len(reply))], 16, 8)
	switch {
	case err != nil || reply[0] == 'E':
		return state{}, fmt.Errorf("qemu answers %q to %q", reply, request)
	case reply[0] == 'W':
		return state{}, exited(int(number))
	case reply[0] == 'X':
		return state{}, fmt.Errorf("the program died of GDB's signal %d", number)
	}
	s, err := e.readRegisters()
	if number != gdbSIGTRAP {
		s.signal = int(number)
	}
	return s, err
}

func (e *emulated) readRegisters() (state, error) {
	reply, err := e.exchange("g")
	if err != nil {
		return state{}, err
	}
	c := e.cpu
	if e.packet, err = hex.DecodeString(reply); err != nil || len(e.packet) < (len(c.registers)+1)*c.word {
		return state{}, fmt.Errorf("qemu gives the registers as %q", reply)
	}
	if c.arrange != nil {
		e.packet = c.arrange(e.packet)
	}
	s := state{registers: make([]uint64, len(c.registers)), pc: c.number(e.packet[len(c.registers)*c.word:])}
	for i := range s.registers {
		s.registers[i] = c.number(e.packet[i*c.word:])
	}
	s.sp = c.register(s, c.sp)
	s.thumb = c.name == "arm" && e.packet[len(e.packet)-4]&0x20 != 0 // the T bit of CPSR, which comes last
	return s, nil
}

// runUntil resumes with breakpoints at these addresses.
func (e *emulated) runUntil(request string, addresses ...uint64) (state, error) {
	for _, address := range addresses {
		if err := e.command("Z0,%x,1", address); err != nil {
			return state{}, err
		}
	}
	s, err := e.resume(request)
	for _, address := range addresses {
		if err == nil {
			err = e.command("z0,%x,1", address)
		}
	}
	return s, err
}

func (e *emulated) step(from state, next instruction, innermost *Caller) (state, error) {
	switch next.kind {
	case storeExclusive:
		return e.storeExclusive(from, next.bits)
	case loadReserved:
		return e.runUntil("c", e.exitsOfReservation(from.pc)...)
	case systemCall: // qemu's step would not stop until after the following instruction
		e.noteHandler(from)
		if innermost != nil && innermost.Interrupted { // this is sigreturn
			return e.runUntil("c", innermost.PC)
		}
		return e.runUntil("c", from.pc+next.size)
	}
	return e.resume("s")
}

func (e *emulated) noteHandler(s state) {
	c := e.cpu
	if action := c.register(s, c.secondArgument); c.register(s, c.syscallNumber) == c.sigaction && action != 0 {
		handler := c.codeAddress(c.number(e.memory.read(action, uint64(c.word))))
		if handler > 1 && !slices.Contains(e.handlers, handler) { // not SIG_DFL or SIG_IGN
			e.handlers = append(e.handlers, handler)
		}
	}
}

// deliver uses breakpoints, since a step would run the handler's first instruction too.
func (e *emulated) deliver(from state) (state, error) {
	entry, err := e.runUntil(fmt.Sprintf("vCont;C%02x", from.signal), append([]uint64{from.pc}, e.handlers...)...)
	if err == nil && entry.sp == from.sp {
		err = errors.New("a signal has no handler that the recording saw installed")
	}
	return entry, err
}

func (e *emulated) runTo(address uint64) (state, error) {
	s, err := e.runUntil("c", address)
	for err == nil && s.signal != 0 {
		s, err = e.runUntil(fmt.Sprintf("vCont;C%02x", s.signal), address)
	}
	return s, err
}

// storeExclusive does the work of arm64's stxr. Every stop clears the exclusive
// monitor, so the real one would fail for ever; with one thread it may always succeed.
func (e *emulated) storeExclusive(from state, bits uint32) (state, error) {
	const zeroRegister, pc = 31, 32
	source, base, status, size := bits&31, bits>>5&31, bits>>16&31, 1<<(bits>>30)
	value := make([]byte, size)
	if source != zeroRegister {
		copy(value, e.packet[8*source:])
	}
	if err := e.command("M%x,%x:%x", from.registers[base], size, value); err != nil {
		return state{}, err
	}
	if status != zeroRegister {
		binary.LittleEndian.PutUint64(e.packet[8*status:], 0)
	}
	binary.LittleEndian.PutUint64(e.packet[8*pc:], from.pc+4)
	if err := e.command("G%x", e.packet); err != nil {
		return state{}, err
	}
	return e.readRegisters()
}

// exitsOfReservation returns where ppc64le's code goes on after lwarx and its stwcx. Every stop between them would make that fail.
func (e *emulated) exitsOfReservation(pc uint64) (exits []uint64) {
	const longest, bc, stcx, stcxMask = 16, 16, 0x7c00012d, 0xfc00077f
	for range longest {
		pc += 4
		word := binary.LittleEndian.Uint32(e.memory.read(pc, 4))
		if word>>26 == bc {
			exits = append(exits, pc+uint64(int16(word&^3)))
		} else if word&stcxMask == stcx {
			break
		}
	}
	return slices.Compact(append(exits, pc+4))
}

package dwarf

import (
	"strings"

	"github.com/unwindd/unwindd/internal/cursor"
)

// The opcodes of a line program, and what its header says of a file (DWARF 5, 6.2).
const (
	lnsExtended       = 0
	lnsCopy           = 1
	lnsAdvancePC      = 2
	lnsAdvanceLine    = 3
	lnsSetFile        = 4
	lnsConstAddPC     = 8
	lnsFixedAdvancePC = 9

	lneEndSequence = 1
	lneSetAddress  = 2
	lneDefineFile  = 3

	lnctPath           = 1
	lnctDirectoryIndex = 2
)

// Lines is a unit's line table.
type Lines struct {
	unit        *Unit
	compDir     string
	directories []string
	files       []file

	program                            cursor.Cursor
	instructionSize, opsPerInstruction uint64
	lineBase, lineRange, opcodeBase    int
	operandCounts                      []byte
}

type file struct {
	name      string
	directory uint64
}

// Row says that the code from Address to the next row's is of a line of a file.
type Row struct {
	Address    uint64
	File, Line uint32
}

// Lines reads the header of the line table of a unit that has code. The table is
// empty if the unit has none, or if there is an error.
func (u *Unit) Lines() (*Lines, error) {
	if u.root.stmtList.class == absent {
		return &Lines{}, nil
	}
	c := u.data.cursorAt(".debug_line", u.data.Line, u.root.stmtList.number)
	c, offsetSize := lengthAndBody(&c)
	u.data.spend(&c, 4*c.Left())
	// A table has sizes of its own, and reads strings as its unit does.
	own := *u
	own.offsetSize, own.version = offsetSize, int(c.U16())
	l := &Lines{unit: &own, compDir: u.text(u.root.compDir, u.data.Info), opsPerInstruction: 1}
	if own.version < 2 || own.version > 5 {
		c.Unsupportedf("a line table of version %d; versions 2 to 5 are read", own.version)
	} else if own.version == 5 {
		c.Skip(2) // the sizes of addresses and segments
	}
	h := c.Sub(c.Uint(offsetSize))
	if l.program, l.instructionSize = c, uint64(h.U8()); own.version >= 4 {
		l.opsPerInstruction = max(1, uint64(h.U8()))
	}
	h.Skip(1) // whether rows are statements at first
	l.lineBase, l.lineRange, l.opcodeBase = int(h.Int(1)), int(h.U8()), int(h.U8())
	if l.lineRange == 0 || l.opcodeBase == 0 {
		h.Failf("a line range of %d, and %d opcodes", l.lineRange, l.opcodeBase)
	}
	l.operandCounts = h.Bytes(uint64(l.opcodeBase - 1))
	if own.version == 5 {
		for _, directory := range l.readEntries(&h) {
			l.directories = append(l.directories, directory.name)
		}
		l.files = l.readEntries(&h)
	} else {
		l.readOldEntries(&h)
	}
	if h.Err() != nil {
		return &Lines{}, h.Err()
	}
	return l, nil
}

func (l *Lines) readEntries(c *cursor.Cursor) []file {
	formats := make([]field, c.U8())
	for i := range formats {
		formats[i] = field{attribute: uint16(c.ULEB()), form: form(c.ULEB())}
	}
	entries := make([]file, c.Count(c.ULEB(), max(1, len(formats))))
	for i := range entries {
		for _, f := range formats {
			switch v := l.unit.read(c, f.form); f.attribute {
			case lnctPath:
				entries[i].name = l.unit.text(v, l.unit.data.Line)
			case lnctDirectoryIndex:
				entries[i].directory = v.number
			}
		}
	}
	return entries
}

// readOldEntries reads lists that count from 1, as they do before version 5.
func (l *Lines) readOldEntries(c *cursor.Cursor) {
	l.directories, l.files = []string{""}, []file{{}}
	for name := c.CString(); name != ""; name = c.CString() {
		l.directories = append(l.directories, name)
	}
	for name := c.CString(); name != ""; name = c.CString() {
		l.readOldFile(c, name)
	}
}

func (l *Lines) readOldFile(c *cursor.Cursor, name string) {
	l.files = append(l.files, file{name, c.ULEB()})
	_, _ = c.ULEB(), c.ULEB() // time and length
}

// Path returns a file's name under its directory and the compiler's, or "" if there is no such file.
func (l *Lines) Path(index uint64) string {
	if index >= uint64(len(l.files)) || l.files[index].name == "" {
		return ""
	}
	f := l.files[index]
	if f.directory >= uint64(len(l.directories)) {
		return join(l.compDir, f.name)
	}
	path := join(l.directories[f.directory], f.name)
	if f.directory == 0 && l.directories[0] != "" { // this one is the compiler's
		return path
	}
	return join(l.compDir, path)
}

// join keeps "." and "..", whose meaning depends on links that are not here. The
// paths may be those of any system.
func join(directory, path string) string {
	hasDrive := len(path) > 2 && path[1] == ':' && (path[2] == '\\' || path[2] == '/')
	switch {
	case directory == "" || hasDrive || strings.HasPrefix(path, "/") || strings.HasPrefix(path, `\\`):
		return path
	case strings.HasSuffix(directory, "/") || strings.HasSuffix(directory, `\`):
		return directory + path
	case strings.Contains(directory, `\`) && !strings.Contains(directory, "/"):
		return directory + `\` + path
	}
	return directory + "/" + path
}

// Sequences runs the program, and visits each run of rows. Its last row only
// marks its end. The rows last until the next visit.
func (l *Lines) Sequences(visit func([]Row)) error {
	var rows []Row
	var op uint64 // within an instruction bundle, on IA-64
	c, row := l.program, Row{File: 1, Line: 1}
	advance := func(ops uint64) {
		if l.opsPerInstruction > 1 {
			ops, op = (op+ops)/l.opsPerInstruction, (op+ops)%l.opsPerInstruction
		}
		row.Address += ops * l.instructionSize
	}
	for c.Left() > 0 {
		switch opcode := int(c.U8()); {
		case opcode >= l.opcodeBase:
			advance(uint64((opcode - l.opcodeBase) / l.lineRange))
			row.Line += uint32(l.lineBase + (opcode-l.opcodeBase)%l.lineRange)
			rows = append(rows, row)
		case opcode == lnsExtended:
			operands := c.Sub(c.ULEB())
			switch operands.U8() {
			case lneEndSequence:
				visit(append(rows, row))
				rows, row, op = rows[:0], Row{File: 1, Line: 1}, 0
			case lneSetAddress:
				row.Address, op = operands.Uint(min(operands.Left(), 8)), 0
			case lneDefineFile:
				l.readOldFile(&operands, operands.CString())
			}
		case opcode == lnsCopy:
			rows = append(rows, row)
		case opcode == lnsAdvancePC:
			advance(c.ULEB())
		case opcode == lnsAdvanceLine:
			row.Line += uint32(c.SLEB())
		case opcode == lnsSetFile:
			row.File = uint32(c.ULEB())
		case opcode == lnsConstAddPC:
			advance(uint64((255 - l.opcodeBase) / l.lineRange))
		case opcode == lnsFixedAdvancePC:
			row.Address, op = row.Address+uint64(c.U16()), 0
		default:
			for range l.operandCounts[opcode-1] {
				c.ULEB()
			}
		}
	}
	return c.Err()
}

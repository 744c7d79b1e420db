package web

import (
	"encoding/json"
	"slices"

	"github.com/unwindd/unwindd/decoder/arch"
	"github.com/unwindd/unwindd/decoder/table"
	"github.com/unwindd/unwindd/internal/symbols"
)

// The most rows shown on either side of an address: of its function, or of whatever is there if it has none.
const functionRows, nearbyRows = 40, 8

type addressPage struct {
	lookup
	Address  uint64
	IsCode   bool
	Function symbols.Symbol // without HasStart if it is not known
	// Alias is the name that the function was asked for by, if stacks show it under another.
	Alias    string
	Calls    excerpt[symbols.Symbol]
	Warnings excerpt[string]

	Rows           []listedRow
	Earlier, Later *listedRow // next to those listed
	Frame          *frame     // nil if no row covers the address
	Commands       []command

	rules *table.Rules
}

// A listedRow without a Text is code between two rows.
type listedRow struct {
	stretch
	Target    uint64 // in the function shown, though the row may start before it
	Text      string
	IsCurrent bool
}

type command struct{ Purpose, Line string }

// Offset is the address's distance into its function. A function's cold part can lie before its start, and has none.
func (p *addressPage) Offset() uint64 { return p.Address - min(p.Address, p.Function.Start) }

func describeAddress(t *table.Table, index *symbols.Index, address uint64) *addressPage {
	p := &addressPage{Address: address, IsCode: holds(t.Image().Code, address), Calls: excerptOf(index.Lookup(nil, address)), rules: t.RulesAt(address)}
	p.Function = functionAt(index, address)
	if p.rules != nil {
		p.Frame = drawFrame(t.Arch(), p.rules, address)
	}
	limit, belongs := nearbyRows, func(uint64) bool { return true }
	if p.Function.HasStart {
		limit, belongs = functionRows, func(address uint64) bool {
			f := functionAt(index, address)
			return f.HasStart && f.Start == p.Function.Start
		}
	}
	list := func(row table.Row) *listedRow {
		l := &listedRow{stretch{row.Start, row.End, kind(row.Source)}, row.Start, row.Text(t.Arch()), row.Start <= address && address < row.End}
		if p.Function.HasStart && row.Start < p.Function.Start && p.Function.Start < row.End {
			l.Target = p.Function.Start
		}
		return l
	}
	for _, row := range slices.Backward(rowsBefore(t, address, limit+1)) {
		if len(p.Rows) == limit || !belongs(row.End-1) {
			p.Earlier = list(row)
			break
		}
		p.Rows = append(p.Rows, *list(row))
	}
	slices.Reverse(p.Rows)
	limit += len(p.Rows) + 1
	for row := range t.Rows(address) {
		if len(p.Rows) == limit || !belongs(max(row.Start, address)) {
			p.Later = list(row)
			break
		}
		p.Rows = append(p.Rows, *list(row))
	}
	p.Rows = withGaps(p.Rows, t.Image().Code, address)
	return p
}

// nameAs notes the function that a lookup by name has found.
func (p *addressPage) nameAs(found symbols.Symbol) {
	if found.Function != p.Function.Function {
		p.Alias = found.Function
	}
}

// Current is the row that the frame is drawn from.
func (p *addressPage) Current() *listedRow {
	if i := slices.IndexFunc(p.Rows, func(row listedRow) bool { return row.IsCurrent }); i >= 0 {
		return &p.Rows[i]
	}
	return nil
}

func functionAt(index *symbols.Index, address uint64) symbols.Symbol {
	if calls := index.Lookup(nil, address); len(calls) > 0 {
		return calls[len(calls)-1]
	}
	return symbols.Symbol{}
}

// rowsBefore returns the last n rows that end by an address. A table is read
// only forwards, so this looks ever further back.
func rowsBefore(t *table.Table, address uint64, n int) (rows []table.Row) {
	for reach := uint64(256); ; reach *= 4 {
		from := address - min(address, reach-1) // all of it once reach has overflowed to 0
		rows = rows[:0]
		for row := range t.Rows(from) {
			if row.End > address {
				break
			}
			if len(rows) == n {
				rows = slices.Delete(rows, 0, 1)
			}
			rows = append(rows, row)
		}
		if len(rows) == n || from == 0 {
			return rows
		}
	}
}

func withGaps(rows []listedRow, code []table.Range, address uint64) (all []listedRow) {
	for i, row := range rows {
		if i > 0 && rows[i-1].End < row.Start && holds(code, rows[i-1].End) {
			gap := between(rows[i-1].End, row.Start)
			all = append(all, listedRow{stretch: gap, Target: gap.Start, IsCurrent: gap.Start <= address && address < gap.End})
		}
		all = append(all, row)
	}
	return all
}

// commands ask the API for what the page shows.
func (p *addressPage) commands(c curl, buildID string, a *arch.Arch) []command {
	commands := []command{{"The row at this address", c.about(buildID, "/rows/%#x", p.Address)}}
	if len(p.Rows) > 0 {
		commands = append(commands, command{"The rows listed here", c.about(buildID, "/rows?start=%#x&end=%#x", p.Rows[0].Start, p.Rows[len(p.Rows)-1].End)})
	}
	if p.rules != nil {
		body, _ := json.Marshal(map[string]any{"pc": hex(p.Address), "registers": exampleRegisters(a, p.rules)}) // strings cannot fail
		commands = append(commands, command{"A step to the caller, from made-up registers", c.about(buildID, ":step") + " -d " + shellWord(string(body))})
	}
	return commands
}

func exampleRegisters(a *arch.Arch, rules *table.Rules) map[string]string {
	registers := map[string]string{}
	add := func(reg arch.Reg, value string) {
		if _, role := a.ParseReg(a.RegName(reg)); role == arch.RoleValue {
			registers[a.RegName(reg)] = value
		}
	}
	if rules.RA.Kind == table.Value {
		add(rules.RA.Base, "0x401230")
	}
	if rules.CFA.Kind == table.Value || rules.CFA.Kind == table.Memory {
		add(rules.CFA.Base, "0x7ffc0100")
	}
	add(a.SP, "0x7ffc0000")
	return registers
}

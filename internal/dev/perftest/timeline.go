package perftest

// Timeline has the part of the Firefox Profiler's processed format that tests read, for encoding/json.
type Timeline struct{ Threads []TimelineThread }

// TimelineThread is one track.
type TimelineThread struct {
	Name        string
	TID         uint32
	StringArray []string
	Samples     struct {
		Stack []*int
		Time  []float64
	}
	StackTable struct {
		Prefix []*int
		Frame  []int
	}
	FrameTable struct{ Func []int }
	FuncTable  struct{ Name []int }
}

// Stack returns the names of a sample's frames, innermost first.
func (t *TimelineThread) Stack(sample int) (names []string) {
	for stack := t.Samples.Stack[sample]; stack != nil; stack = t.StackTable.Prefix[*stack] {
		names = append(names, t.StringArray[t.FuncTable.Name[t.FrameTable.Func[t.StackTable.Frame[*stack]]]])
	}
	return names
}

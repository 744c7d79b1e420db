// Package numbering builds the tables that profile formats refer to by index.
package numbering

// A List has each distinct value once. Its zero value is empty.
type List[T comparable] struct {
	Values  []T
	indexes map[T]int
}

// IndexOf adds the value if it is new.
func (l *List[T]) IndexOf(value T) int {
	index, isKnown := l.indexes[value]
	if isKnown {
		return index
	}
	if l.indexes == nil {
		l.indexes = map[T]int{}
	}
	index = len(l.Values)
	l.indexes[value] = index
	l.Values = append(l.Values, value)
	return index
}

// Has reports whether the value is listed.
func (l *List[T]) Has(value T) bool {
	_, isKnown := l.indexes[value]
	return isKnown
}

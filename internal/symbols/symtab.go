package symbols

import (
	"context"

	"github.com/unwindd/unwindd/internal/objfile"
)

func readSymbolTable(_ context.Context, b *builder, f *objfile.File, l *layer) error {
	list, err := f.Functions(func(uint64) bool { return true })
	for _, s := range list {
		l.functions = append(l.functions, span[function]{s.Address, s.Address + s.Size, function{s.Address, b.text(s.Name)}})
	}
	return err
}

package procfs

import (
	"os"
	"testing"
)

// A process that loads two libraries by turns may have the other in that place as it is opened, and the first again as its maps are read.
func TestAnotherFileDoesNotPassForAMappingThatIsStillThere(t *testing.T) {
	self, err := ReadProcess(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	other, err := os.CreateTemp(t.TempDir(), "other")
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	if self.checkIsMapped(other, self.Mappings[0]) == nil {
		t.Errorf("%s passes for %s", other.Name(), self.Mappings[0].Path)
	}
}

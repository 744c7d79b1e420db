package main

import (
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/unwindd/unwindd/store"
)

// storeFlags are those of serve that become store.Options.
type storeFlags struct {
	memory, cache, decodeMemory byteSize
	diskReserve                 byteSize
	retain                      lifetime
	bucket, endpoint            string
	recheck, decodeTimeout      timeout
	maxDecodes, decodeQueue     count
	maxExpansion                count
}

func addStoreFlags(flags *pflag.FlagSet) *storeFlags {
	f := &storeFlags{
		memory: 512 << 20, cache: 16 << 30, decodeMemory: 2 << 30,
		recheck: timeout(10 * time.Second), decodeTimeout: timeout(10 * time.Minute),
		maxDecodes: count(max(2, runtime.GOMAXPROCS(0))), decodeQueue: 256, maxExpansion: 100,
	}
	flags.Var(&f.memory, "memory", "keep up to `SIZE` of tables and symbols in memory")
	flags.Var(&f.cache, "cache", "keep up to `SIZE` of tables and symbols on disk, in Badger")
	flags.Var(&f.diskReserve, "disk-reserve", "refuse uploads and captures that leave less than `SIZE` free")
	flags.Lookup("disk-reserve").DefValue = "a tenth of the disk, up to 1 GiB"
	flags.Var(&f.retain, "retain", "delete a binary that was not uploaded or queried for `DURATION`, such as 90d")
	flags.StringVar(&f.bucket, "bucket", "", "keep uploads in `s3://NAME[/PREFIX]`, which replicas can share")
	flags.StringVar(&f.endpoint, "s3-endpoint", "", "reach the bucket at `URL`, and not at AWS")
	flags.Var(&f.recheck, "recheck", "see other replicas' deletes and richer files within `DURATION`")
	flags.Var(&f.maxExpansion, "max-expansion", "refuse an upload that expands to more than `N` times the bytes sent")
	flags.Var(&f.maxDecodes, "max-decodes", "decode, index or verify up to `N` binaries at once")
	flags.Var(&f.decodeQueue, "decode-queue", "let up to `N` decodes wait their turn")
	flags.Var(&f.decodeMemory, "decode-memory", "plan for decodes to take up to `SIZE` together")
	flags.Var(&f.decodeTimeout, "decode-timeout", "give up on a decode after `DURATION`")
	return f
}

func (f *storeFlags) options(log *slog.Logger) store.Options {
	return store.Options{
		MemoryBudget: int64(f.memory), CacheBudget: int64(f.cache), DiskReserve: int64(f.diskReserve), Retain: time.Duration(f.retain),
		Bucket: f.bucket, S3Endpoint: f.endpoint, Recheck: time.Duration(f.recheck),
		MaxExpansion: int(f.maxExpansion), MaxDecodes: int(f.maxDecodes), DecodeQueue: int(f.decodeQueue),
		DecodeMemory: int64(f.decodeMemory), DecodeTimeout: time.Duration(f.decodeTimeout),
		Logger: log,
	}
}

// lifetime is a flag such as 90d or 36h. 0 is for ever.
type lifetime time.Duration

func (l *lifetime) Type() string { return "duration" }

func (l *lifetime) String() string {
	if *l == 0 {
		return ""
	}
	return time.Duration(*l).String()
}

func (l *lifetime) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	times := time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, times = days+"h", 24
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d*times/times != d {
		return errors.New("write a time such as 90d or 36h, or 0 to keep binaries for ever")
	}
	*l = lifetime(d * times)
	return nil
}

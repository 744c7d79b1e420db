// Package store keeps uploaded binaries and hands out their unwind tables.
//
// It has three levels. The original files, in a folder or a bucket, are the truth. Badger
// caches what is derived from them: each build ID's table and catalogue record.
// Memory holds the tables in use. A level that lacks something fills itself
// from the one before. The packages originals and cache, under internal, draw their layouts.
//
// Every method takes a build ID in any accepted spelling, or an alias, and is
// safe for concurrent use.
//
// # Uploads
//
// An upload streams to incoming/ and is hashed, checked and decoded there, so one that is refused leaves
// nothing. Then the file, its aliases and last its description are synced and renamed into place. The next
// start removes what a crash left half written, without scanning the rest. Uploads and deletes of one ID take
// turns, while its table in memory goes on answering.
//
// A lone file with over 1 MiB of CFI is answered before that is checked against its code. Meanwhile walks check
// the functions that they reach, and requests for rows wait. Only the checked table is cached.
//
// All files of an ID are decoded together, so their order makes no difference. If two with different code meet,
// as when replicas race, the one with the lower SHA-256 is used and the other is named in a warning.
//
// # Symbols
//
// An index is built in the background after an upload with debug information, and otherwise when it is first
// needed. It is built once however many ask, and again after one of its files comes or goes. While files of
// over 8 MiB are being indexed, up to 1,024 addresses are named from the units of DWARF that cover them.
//
// # Decodes
//
// Tables, indexes and verifications count against the memory for decodes, by an upper estimate from their
// files' headers. Jobs of up to 64 MiB have a lane of their own, with a quarter of the memory and the last free
// place, so they never wait for a large one. A job that is larger than its lane runs there alone, and is
// stopped if the live heap passes four fifths of the limit. Clients that send one file at once share a decode,
// and its failure is remembered for a minute.
//
// # The cache
//
// A cache serves only the program that filled it, which is known by the SHA-256 of its executable. Any other
// deletes it as it starts. It does not start while its bucket is down, so that the earlier program still can.
//
// Badger writes through memory maps, where a full disk would end the process. So uploads stop at the reserve,
// caching at half of it, and all writes to Badger at 16 MiB.
//
// # Damage
//
// An original's size and time are checked whenever its table is loaded or its binary described, and its SHA-256
// whenever it is read whole. A file with a damaged description still answers to its build ID.
//
// # Replicas
//
// Replicas take no locks. Of a file that several accept at once, one copy is kept. An upload that races with a
// delete is deleted whole or kept whole, and half-written files are removed after a day. Replicas can together
// pass the quota by what they accept between two counts of the bucket.
package store

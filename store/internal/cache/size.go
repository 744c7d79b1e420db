package cache

// Size returns about how many bytes the cache has on disk.
func (c *Cache) Size() int64 {
	keys, values := c.db.Size()
	return keys + values
}

"""The sharing policy: who goes first, what a waiting pod holds, and who may evict whom."""

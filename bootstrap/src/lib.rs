//! Ranks, key-value exchange and local process launch for Farside.

//! Shared memory, UCX and libfabric transports for Farside.

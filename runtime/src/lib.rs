//! The job, its memory and the route to each peer in Farside.

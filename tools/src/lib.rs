//! Farside's launcher and compiler wrappers.

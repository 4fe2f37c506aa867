//! The buffers of a collective, as the packed bytes that a schedule works on.

use crate::abi::{self, Handle};
use crate::datatype::{Bytes, Numbers};
use crate::{Buffer, Data, Result, ensure, error};
use farside_collectives::schedule::{self, Span};
use std::ffi::c_void;
use std::ops::Range;

/// A buffer with a piece for each peer, not checked yet.
#[derive(Clone, Copy, Debug)]
pub enum Pieces {
    /// Each has this count, and follows the one before.
    Even(Buffer),
    /// The address, and the pieces' counts, displacements and datatypes.
    Varied(*const c_void, Numbers, Numbers, Types),
}

/// The datatypes of [`Pieces`].
#[derive(Clone, Copy, Debug)]
pub enum Types {
    /// One for all, in whose extent the displacements are.
    Same(Handle),
    /// One each. The displacements are in bytes.
    Each(*const Handle),
}

impl Pieces {
    #[inline(always)]
    pub(super) fn start(&self) -> usize {
        match self {
            Self::Even(buffer) => buffer.start.addr(),
            Self::Varied(start, ..) => start.addr(),
        }
    }

    #[inline(always)]
    pub(super) fn is_in_place(&self) -> bool {
        self.start() == abi::IN_PLACE
    }

    /// Checks the piece at `index`.
    pub(super) unsafe fn piece(&self, index: usize) -> Result<Data> {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Even(buffer) => buffer.data_after(buffer.count.wrapping_mul(index as i64)),
                Self::Varied(start, counts, places, Types::Same(datatype)) => {
                    Buffer::new(start, counts.get(index)?, datatype).data_after(places.get(index)?)
                }
                Self::Varied(start, counts, places, Types::Each(datatypes)) => {
                    ensure!(!datatypes.is_null(), ERR_ARG, "the array of datatypes is null");
                    ensure!(!self.is_in_place(), ERR_BUFFER, "MPI_IN_PLACE is not allowed here");
                    let start = start.wrapping_byte_offset(places.get(index)? as isize);
                    match counts.get(index)? {
                        0 => Ok(Data::EMPTY),
                        count => Buffer::new(start, count, datatypes.add(index).read()).data(),
                    }
                }
            }
        }
    }
}

impl Buffer {
    /// Checks `pieces` of it in a row.
    #[inline(always)]
    pub(super) unsafe fn times(self, pieces: usize) -> Result<Data> {
        error::count(self.count, "count")?;
        // SAFETY: the caller's promise.
        unsafe { Self { count: self.count.saturating_mul(pieces as i64), ..self }.data() }
    }
}

/// What a side must offer besides its pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// They follow each other.
    Row,
    /// They are a copy.
    Copy,
}

/// A source or a destination: the program's own memory if that will do, or else a copy.
pub(super) struct Side {
    start: *mut u8,
    /// The bytes of each piece, from `start`. Without any, all have the length `even`.
    pieces: Vec<Range<usize>>,
    even: usize,
    /// What `start` is a copy of, side by side.
    originals: Vec<Data>,
    _copy: Bytes,
    /// Set for a destination that the schedule does not fill completely.
    pub(super) partial: bool,
}

// SAFETY: as for `Data`.
unsafe impl Send for Side {}

impl Side {
    #[inline]
    fn direct(start: *mut u8, even: usize) -> Self {
        Self {
            start,
            pieces: Vec::new(),
            even,
            originals: Vec::new(),
            _copy: Bytes::default(),
            partial: false,
        }
    }

    fn copied(originals: Vec<Data>, even: usize) -> Self {
        let mut copy = Bytes::new(originals.iter().map(Data::len).sum());
        Self {
            start: copy.start(),
            pieces: Vec::new(),
            even,
            originals,
            _copy: copy,
            partial: false,
        }
    }

    #[inline]
    pub(super) fn none() -> Self {
        Self::direct(std::ptr::dangling_mut(), 0)
    }

    /// `data` as a single piece.
    #[inline]
    pub(super) fn one(data: Data) -> Self {
        let len = data.len();
        data.as_dense()
            .map_or_else(|| Self::copied(vec![data], len), |start| Self::direct(start, len))
    }

    /// Checks the first `count` of `pieces`.
    pub(super) unsafe fn of(pieces: Pieces, count: usize, need: Need) -> Result<Self> {
        if let Pieces::Even(buffer) = pieces {
            // SAFETY: the caller's promise.
            let data = unsafe { buffer.times(count)? };
            let even = data.len() / count.max(1);
            let start = data.as_dense().filter(|_| need != Need::Copy);
            return Ok(start.map_or_else(
                || Self::copied(vec![data], even),
                |start| Self::direct(start, even),
            ));
        }
        // SAFETY: the caller's promise.
        let all: Vec<_> =
            (0..count).map(|index| unsafe { pieces.piece(index) }).collect::<Result<_>>()?;
        let next =
            |end: &mut usize, data: &Data| Some(std::mem::replace(end, *end + data.len())..*end);
        let row: Vec<_> = all.iter().scan(0, next).collect();
        let filled = all.iter().filter(|data| !data.is_empty());
        let start = filled.map(Data::start).min().unwrap_or(std::ptr::dangling_mut());
        let place = |(data, in_row): (&Data, &Range<usize>)| match data.as_dense()? {
            _ if data.is_empty() => Some(in_row.clone()),
            first => Some(first.addr() - start.addr()).map(|offset| offset..offset + data.len()),
        };
        let places: Option<Vec<_>> = all.iter().zip(&row).map(place).collect();
        Ok(
            match places
                .filter(|places| need == Need::Nothing || need == Need::Row && *places == row)
            {
                Some(pieces) => Self { pieces, ..Self::direct(start, 0) },
                None => Self { pieces: row, ..Self::copied(all, 0) },
            },
        )
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    /// The bytes of piece `index`.
    #[inline]
    pub(super) fn bytes(&self, index: usize) -> Range<usize> {
        self.pieces.get(index).cloned().unwrap_or(index * self.even..(index + 1) * self.even)
    }

    /// Piece `index` of a source.
    #[inline]
    pub(super) fn outgoing(&self, index: usize) -> Span {
        schedule::Buffer::Source.span(self.bytes(index))
    }

    /// Piece `index` of a destination.
    #[inline]
    pub(super) fn incoming(&self, index: usize) -> Span {
        schedule::Buffer::Dest.span(self.bytes(index))
    }

    /// Fills the copy.
    #[inline]
    pub(super) unsafe fn load(&self) {
        self.originals.iter().fold(self.start, |at, data| {
            // SAFETY: the caller's promise, and the copy holds all originals.
            unsafe { data.read(0..data.len(), at) };
            at.wrapping_add(data.len())
        });
    }

    /// Writes the copy back.
    #[inline]
    pub(super) unsafe fn store(&self) {
        self.originals.iter().fold(self.start, |at, data| {
            // SAFETY: as above.
            unsafe { data.write(0..data.len(), at) };
            at.wrapping_add(data.len())
        });
    }
}

/// Refuses one address for a source and a destination.
#[inline(always)]
pub(super) fn check_apart(source: usize, dest: usize, len: usize) -> Result {
    let apart = source != dest || source == 0 || len == 0;
    ensure!(apart, ERR_BUFFER, "both buffers are at {source:#x}: use MPI_IN_PLACE");
    Ok(())
}

/// Refuses a rank's piece for itself that does not fit.
#[inline(always)]
pub(super) fn check_fits(len: usize, room: usize) -> Result {
    ensure!(len <= room, ERR_TRUNCATE, "this rank sends itself {len} bytes, but receives {room}");
    Ok(())
}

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

/// A source or a destination, and where its pieces lie.
pub(super) struct Side {
    pub(super) storage: Storage,
    layout: Layout,
}

/// The bytes of each piece, from the start of the storage.
enum Layout {
    /// All have this length, side by side.
    Even(usize),
    /// The program's counts and displacements, which have been checked, in elements of this size.
    Indexed(Numbers, Numbers, usize),
    Listed(Vec<Range<usize>>),
}

/// The program's own memory if that will do, or else a copy.
pub(super) struct Storage {
    start: *mut u8,
    /// The copy, and the buffers that lie side by side in it.
    copy: Option<Box<(Bytes, Vec<Data>)>>,
    /// Set for a destination that the schedule does not fill completely.
    pub(super) partial: bool,
    /// Set for a destination that the schedule only receives into.
    pub(super) last_stop: bool,
}

// SAFETY: as for `Data`.
unsafe impl Send for Storage {}

impl Storage {
    #[inline(always)]
    fn direct(start: *mut u8) -> Self {
        Self { start, copy: None, partial: false, last_stop: false }
    }

    #[cold]
    fn copy_of(originals: Vec<Data>) -> Self {
        let mut copy = Bytes::new(originals.iter().map(Data::len).sum());
        Self {
            start: copy.start(),
            copy: Some(Box::new((copy, originals))),
            partial: false,
            last_stop: false,
        }
    }

    #[inline(always)]
    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    /// Whether a piece that is shorter than its place does no harm. Other libraries accept that.
    #[inline(always)]
    pub(super) fn is_roomy(&self) -> bool {
        self.last_stop && self.copy.is_none()
    }

    /// Fills the copy.
    #[inline(always)]
    pub(super) unsafe fn load(&self) {
        // SAFETY: the caller's promise, and the copy holds all originals.
        self.for_each_original(|data, at| unsafe { data.read(0..data.len(), at) });
    }

    /// Writes the copy back.
    #[inline(always)]
    pub(super) unsafe fn store(&self) {
        // SAFETY: as above.
        self.for_each_original(|data, at| unsafe { data.write(0..data.len(), at) });
    }

    #[inline(always)]
    fn for_each_original(&self, visit: impl Fn(&Data, *mut u8)) {
        let Some((_, originals)) = self.copy.as_deref() else { return };
        originals.iter().fold(self.start, |at, data| {
            visit(data, at);
            at.wrapping_add(data.len())
        });
    }
}

impl Side {
    #[inline(always)]
    pub(super) fn none() -> Self {
        Self::one(Data::EMPTY)
    }

    /// `data` as a single piece.
    #[inline(always)]
    pub(super) fn one(data: Data) -> Self {
        Self::even(data.len(), data, Need::Nothing)
    }

    #[inline(always)]
    fn even(each: usize, data: Data, need: Need) -> Self {
        let start = data.as_dense().filter(|_| need != Need::Copy);
        let storage = start.map_or_else(|| Storage::copy_of(vec![data]), Storage::direct);
        Self { storage, layout: Layout::Even(each) }
    }

    /// Checks the first `count` of `pieces`.
    #[inline(always)]
    pub(super) unsafe fn of(pieces: &Pieces, count: usize, need: Need) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let Pieces::Even(buffer) = pieces else {
                return Self::indexed(pieces, count, need)
                    .map_or_else(|| Self::listed(pieces, count, need), Ok);
            };
            let data = buffer.times(count)?;
            Ok(Self::even(data.len() / count.max(1), data, need))
        }
    }

    /// The usual varied pieces, which need no list: of one dense type, at or after the address.
    #[inline]
    unsafe fn indexed(pieces: &Pieces, count: usize, need: Need) -> Option<Self> {
        let &Pieces::Varied(start, counts, places, Types::Same(datatype)) = pieces else {
            return None;
        };
        let (mut end, mut in_row) = (0, true);
        for index in 0..count {
            // SAFETY: the caller's promise.
            let (len, place) = unsafe { (counts.get(index).ok()?, places.get(index).ok()?) };
            in_row &= place == end;
            end = end.max(place.checked_add(len).filter(|_| len | place >= 0)?);
        }
        // Two elements are adjacent only if any number are.
        let end = end.max(2);
        // SAFETY: as above, and no element is accessed.
        let all = unsafe { Buffer::new(start, end, datatype).data() }.ok()?;
        let suits = need == Need::Nothing || need == Need::Row && in_row;
        let storage = Storage::direct(all.as_dense().filter(|_| suits)?);
        Some(Self { storage, layout: Layout::Indexed(counts, places, all.len() / end as usize) })
    }

    #[inline(never)]
    unsafe fn listed(pieces: &Pieces, count: usize, need: Need) -> Result<Self> {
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
        let suits = |places: &_| need == Need::Nothing || need == Need::Row && *places == row;
        Ok(match places.filter(suits) {
            Some(places) => {
                Self { storage: Storage::direct(start), layout: Layout::Listed(places) }
            }
            None => Self { storage: Storage::copy_of(all), layout: Layout::Listed(row) },
        })
    }

    #[inline(always)]
    pub(super) fn start(&self) -> *mut u8 {
        self.storage.start
    }

    /// The bytes of piece `index`, which is one of those that were checked.
    #[inline(always)]
    pub(super) fn bytes(&self, index: usize) -> Range<usize> {
        match self.layout {
            Layout::Even(each) => index * each..(index + 1) * each,
            Layout::Indexed(counts, places, width) => {
                // SAFETY: a side lasts no longer than the call that gave these arrays.
                let at =
                    |numbers: Numbers| unsafe { numbers.get(index) }.unwrap_or(0) as usize * width;
                at(places)..at(places) + at(counts)
            }
            Layout::Listed(ref pieces) => pieces[index].clone(),
        }
    }

    /// Piece `index` of a source.
    #[inline(always)]
    pub(super) fn outgoing(&self, index: usize) -> Span {
        schedule::Buffer::Source.span(self.bytes(index))
    }

    /// Piece `index` of a destination.
    #[inline(always)]
    pub(super) fn incoming(&self, index: usize) -> Span {
        schedule::Buffer::Dest.span(self.bytes(index))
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

//! The program's buffers: as it names them, and once they are checked.

use super::Datatype;
use crate::abi::{self, Handle};
use crate::{Object, Result, ensure, error};
use farside_runtime::copy_plan::CopyPlan;
use farside_runtime::shm;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

/// An address, a count and a datatype, not checked yet.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Buffer {
    pub start: *mut u8,
    pub count: i64,
    pub datatype: Handle,
}

impl Buffer {
    /// From the arguments of a call.
    #[inline(always)]
    pub fn new(start: *const c_void, count: i64, datatype: Handle) -> Self {
        Self { start: start.cast_mut().cast(), count, datatype }
    }

    /// The same count and datatype at another address.
    #[inline(always)]
    pub fn at(self, start: *const c_void) -> Self {
        Self::new(start, self.count, self.datatype)
    }

    /// Whether the address is `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.start.addr() == abi::IN_PLACE
    }

    /// Whether the address is neither null nor `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn has_address(&self) -> bool {
        self.start.addr().wrapping_add(1) > 1
    }

    /// Whether `count` is not negative, and the size of so many predefined elements cannot overflow.
    #[inline(always)]
    pub fn is_modest(count: i64) -> bool {
        count as u64 >> 48 == 0
    }

    /// Checks it.
    #[inline(always)]
    pub unsafe fn data(self) -> Result<Data> {
        // SAFETY: the caller's promise.
        let datatype = match unsafe { Object::<Datatype>::get(self.datatype) } {
            Err(_) if (self.count, self.datatype) == (0, abi::DATATYPE_NULL) => {
                return Ok(Data::EMPTY);
            }
            found => found?,
        };
        match self.len_if_plain() {
            Some(len) => Ok(Data::dense(self.start, len)),
            None => datatype.data(self.start, self.count),
        }
    }

    /// Its length in bytes, if it is valid and has a predefined datatype without gaps.
    #[inline(always)]
    pub fn plain_len(self) -> Option<usize> {
        // SAFETY: the object is not used.
        self.len_if_plain().filter(|_| unsafe { Object::<Datatype>::find(self.datatype) }.is_some())
    }

    /// The same, for a datatype that is known to exist.
    #[inline(always)]
    fn len_if_plain(self) -> Option<usize> {
        let plain = (self.has_address() || self.count == 0) && Self::is_modest(self.count);
        (plain && abi::has_size(self.datatype))
            .then(|| self.count as usize * abi::size_of_basic(self.datatype))
    }

    /// Checks it, as if it began `elements` extents further on.
    pub unsafe fn data_after(self, elements: i64) -> Result<Data> {
        // SAFETY: the caller's promise.
        let (data, datatype) = unsafe { (self.data()?, Object::<Datatype>::get(self.datatype)?) };
        Ok(data.shifted(datatype.extent().wrapping_mul(elements as isize)))
    }
}

impl Object<Datatype> {
    /// Checks a buffer of `count` elements at `start`.
    #[inline(never)]
    pub fn data(&self, start: *mut u8, count: i64) -> Result<Data> {
        let count = error::count(count, "count")?;
        self.check_committed()?;
        let fits =
            |each: usize| count.checked_mul(each).is_some_and(|all| all <= isize::MAX as usize);
        let fits = fits(self.size()) && fits(self.extent().unsigned_abs());
        ensure!(fits, ERR_COUNT, "count {count} of {} is too large", self.label());
        let len = count * self.size();
        if len == 0 {
            return Ok(Data::dense(start, 0));
        }
        ensure!(start.addr() != abi::IN_PLACE, ERR_BUFFER, "MPI_IN_PLACE is not allowed here");
        // With `MPI_BOTTOM` the datatype holds the addresses, and none is in the first page.
        let named = !start.is_null() || self.true_bounds.start >= 4096;
        ensure!(named, ERR_BUFFER, "the buffer is null, with count {count}");
        let start = std::ptr::with_exposed_provenance_mut::<u8>(start.expose_provenance());
        Ok(match self.plan.as_block() {
            Some(offset) if count == 1 || self.extent() == self.size() as isize => {
                Data::dense(start.wrapping_offset(offset), len)
            }
            _ if count == 1 => Data { start, len, plan: Some(self.plan.clone()) },
            _ => {
                Data { start, len, plan: Some(Arc::new(self.plan.repeated(count, self.extent()))) }
            }
        })
    }
}

/// A checked buffer. It does not need its datatype any more.
#[derive(Clone, Debug)]
pub struct Data {
    start: *mut u8,
    len: usize,
    /// `None` if the bytes are adjacent.
    plan: Option<Arc<CopyPlan>>,
}

// SAFETY: the standard lets any thread complete an operation on a buffer.
unsafe impl Send for Data {}

impl Data {
    /// No bytes.
    pub const EMPTY: Self = Self::dense(std::ptr::dangling_mut(), 0);

    /// `len` adjacent bytes.
    #[inline(always)]
    pub const fn dense(start: *mut u8, len: usize) -> Self {
        Self { start, len, plan: None }
    }

    fn shifted(self, bytes: isize) -> Self {
        Self { start: self.start.wrapping_offset(bytes), ..self }
    }

    /// The length of the packed form.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, or what the [`plan`](Self::plan) counts from.
    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Where its bytes lie, unless they are adjacent.
    #[inline(always)]
    pub fn plan(&self) -> Option<&Arc<CopyPlan>> {
        self.plan.as_ref()
    }

    /// Its first byte, if the others follow it.
    #[inline(always)]
    pub fn as_dense(&self) -> Option<*mut u8> {
        self.plan.is_none().then_some(self.start)
    }

    /// Copies these bytes of the packed form to `packed`.
    #[inline(always)]
    pub unsafe fn read(&self, bytes: Range<usize>, packed: *mut u8) {
        debug_assert!(bytes.end <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.plan {
                None => {
                    shm::copy(packed, self.start.wrapping_add(bytes.start), bytes.end - bytes.start)
                }
                Some(plan) => plan.pack(self.start, bytes, packed),
            }
        }
    }

    /// [`read`](Self::read) into memory that another core has just read.
    #[inline(always)]
    pub(crate) unsafe fn export(&self, bytes: Range<usize>, packed: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.as_dense() {
                Some(start) => {
                    shm::overwrite(packed, start.wrapping_add(bytes.start), bytes.end - bytes.start)
                }
                None => self.read(bytes, packed),
            }
        }
    }

    /// Sets these bytes of the packed form from `packed`.
    #[inline(always)]
    pub unsafe fn write(&self, bytes: Range<usize>, packed: *const u8) {
        debug_assert!(bytes.end <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.plan {
                None => {
                    shm::copy(self.start.wrapping_add(bytes.start), packed, bytes.end - bytes.start)
                }
                Some(plan) => plan.unpack(self.start, bytes, packed),
            }
        }
    }

    /// A copy of the packed form.
    pub unsafe fn packed(&self) -> Bytes {
        let mut copy = Bytes::new(self.len);
        // SAFETY: the caller's promise, and the copy has room.
        unsafe { self.read(0..self.len, copy.start()) };
        copy
    }

    /// The packed form at one address: the buffer itself, or a copy, which is filled if `load`.
    #[inline(always)]
    pub unsafe fn staged(&self, load: bool) -> Staged<'_> {
        // SAFETY: the caller's promise.
        let make = |_| if load { unsafe { self.packed() } } else { Bytes::new(self.len) };
        Staged { data: self, copy: self.plan.as_ref().map(make) }
    }
}

/// See [`Data::staged`].
pub struct Staged<'a> {
    data: &'a Data,
    copy: Option<Bytes>,
}

impl Staged<'_> {
    /// The first packed byte.
    #[inline(always)]
    pub fn start(&mut self) -> *mut u8 {
        self.copy.as_mut().map_or(self.data.start, Bytes::start)
    }

    /// Writes a copy, which has been filled, back to the buffer.
    #[inline(always)]
    pub unsafe fn store(&mut self) {
        if let Some(copy) = &mut self.copy {
            // SAFETY: the caller's promise.
            unsafe { self.data.write(0..self.data.len, copy.start()) };
        }
    }
}

/// Memory that is aligned to 16 bytes and not initialized.
#[derive(Default)]
pub struct Bytes(Vec<u128>, usize);

impl Bytes {
    /// `len` bytes.
    pub fn new(len: usize) -> Self {
        Self(Vec::with_capacity(len.div_ceil(16)), len)
    }

    /// The first, which stays in place when `self` moves.
    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    /// All of it, for as long as `self` lives.
    pub fn data(&mut self) -> Data {
        Data::dense(self.start(), self.1)
    }
}

/// A C array of counts or displacements.
#[derive(Clone, Copy, Debug)]
pub enum Numbers {
    /// Of `int`.
    Narrow(*const i32),
    /// Of `MPI_Aint` or `MPI_Count`.
    Wide(*const i64),
}

impl From<*const i32> for Numbers {
    fn from(array: *const i32) -> Self {
        Self::Narrow(array)
    }
}

impl From<*const i64> for Numbers {
    fn from(array: *const i64) -> Self {
        Self::Wide(array)
    }
}

impl Numbers {
    /// The one at `index`.
    pub unsafe fn get(self, index: usize) -> Result<i64> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Narrow(array) if !array.is_null() => Ok(array.add(index).read().into()),
                Self::Wide(array) if !array.is_null() => Ok(array.add(index).read()),
                _ => Err(error!(ERR_ARG, "an array of counts or displacements is null")),
            }
        }
    }

    /// The first `count`.
    pub unsafe fn first(self, count: i64) -> Result<Vec<i64>> {
        // SAFETY: the caller's promise.
        (0..error::count(count, "count")?).map(|index| unsafe { self.get(index) }).collect()
    }
}

//! `MPI_Pack` and its kin, in this machine's representation or in `external32`.
//!
//! `external32` is big-endian, gives `long` four bytes and `wchar_t` two, and keeps `long double`
//! as IEEE binary128.

use super::{Buffer, Bytes, Datatype};
use crate::abi::{self, Element, Handle};
use crate::{Object, Result, ensure, error};

/// How packed data is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Representation {
    /// As in memory.
    Native,
    /// The standard's portable form.
    External32,
}

/// The scalars of one predefined element.
#[derive(Clone, Copy)]
struct Scalars {
    count: usize,
    native: usize,
    external: usize,
    element: Element,
}

impl Datatype {
    /// Visits the type signature of `count` elements.
    fn for_each_scalar(&self, count: usize, visit: &mut impl FnMut(Scalars)) {
        match &self.parts[..] {
            [] => {
                let Some(basic) = self.basic.filter(|basic| basic.size != 0) else { return };
                let halves = 1 + usize::from(matches!(
                    basic.element,
                    Element::Complex | Element::ExtendedComplex
                ));
                let native = basic.size / halves;
                let halved = matches!(basic.handle, abi::LONG | abi::UNSIGNED_LONG | abi::WCHAR);
                let external = if halved { native / 2 } else { native };
                visit(Scalars { count: count * halves, native, external, element: basic.element });
            }
            [(each, part)] => part.for_each_scalar(count * each, visit),
            parts => (0..count)
                .flat_map(|_| parts)
                .for_each(|(each, part)| part.for_each_scalar(*each, visit)),
        }
    }

    /// Translates `count` packed elements from `native` to `external`, or back unless `outward`.
    ///
    /// # Safety
    /// The source holds them, and the other has room for them.
    unsafe fn translate(&self, count: usize, outward: bool, native: *mut u8, external: *mut u8) {
        let (mut from, mut to) = if outward { (native, external) } else { (external, native) };
        let convert = if outward { export } else { import };
        self.for_each_scalar(count, &mut |scalars| {
            let Scalars { native, external, .. } = scalars;
            let (taken, given) = if outward { (native, external) } else { (external, native) };
            for _ in 0..scalars.count {
                let (mut before, mut after) = ([0; 16], [0; 16]);
                // SAFETY: the caller's promise, and no scalar has over 16 bytes.
                unsafe {
                    from.copy_to(before.as_mut_ptr(), taken);
                    convert(scalars, &before[..taken], &mut after[..given]);
                    to.copy_from(after.as_ptr(), given);
                    (from, to) = (from.add(taken), to.add(given));
                }
            }
        });
    }
}

/// Whether scalars of this kind are in x87's format, which shows the integer bit that IEEE's hides.
fn is_x87(element: Element) -> bool {
    cfg!(target_arch = "x86_64") && matches!(element, Element::Extended | Element::ExtendedComplex)
}

/// Writes one scalar in `external32`. The integer bit of x87 goes, and its fraction moves up.
fn export(scalars: Scalars, native: &[u8], external: &mut [u8]) {
    let mut bits = [0; 16];
    bits[..native.len()].copy_from_slice(native);
    let mut value = u128::from_le_bytes(bits);
    if is_x87(scalars.element) {
        value = (value >> 64 & 0xffff) << 112 | (value & (u64::MAX >> 1) as u128) << 49;
    }
    external.copy_from_slice(&value.to_be_bytes()[16 - scalars.external..]);
}

/// The reverse of [`export`]. A signed integer that grows keeps its sign.
fn import(scalars: Scalars, external: &[u8], native: &mut [u8]) {
    let negative = scalars.element == Element::Signed && external[0] >= 0x80;
    let mut bits = [if negative { 0xff } else { 0 }; 16];
    bits[16 - external.len()..].copy_from_slice(external);
    let mut value = u128::from_be_bytes(bits);
    if is_x87(scalars.element) {
        let integer_bit = u128::from(value >> 112 & 0x7fff != 0) << 63;
        value = value >> 112 << 64 | integer_bit | value >> 49 & (u64::MAX >> 1) as u128;
    }
    native.copy_from_slice(&value.to_le_bytes()[..scalars.native]);
}

impl Representation {
    /// The one of this name.
    pub fn named(name: &[u8]) -> Result<Self> {
        let name = name.escape_ascii().to_string();
        ensure!(name == "external32", ERR_UNSUPPORTED_DATAREP, "\"{name}\" is not \"external32\"");
        Ok(Self::External32)
    }

    /// The bytes that `count` elements take.
    pub unsafe fn size(self, count: i64, datatype: Handle) -> Result<i64> {
        // SAFETY: the caller's promise.
        let datatype = unsafe { Object::<Datatype>::get(datatype)? };
        let mut each = datatype.size();
        if self == Self::External32 {
            datatype
                .for_each_scalar(1, &mut |some| each -= some.count * (some.native - some.external));
        }
        error::count(count, "count")?;
        count
            .checked_mul(each as i64)
            .ok_or_else(|| error!(ERR_COUNT, "count {count} is too large"))
    }

    /// Copies `buffer` to `position` of the `size` bytes at `packed`, or from there unless
    /// `packing`. Returns the position after it.
    pub unsafe fn transfer(
        self,
        packing: bool,
        buffer: Buffer,
        packed: *mut u8,
        size: i64,
        position: i64,
    ) -> Result<i64> {
        // SAFETY: the caller's promise.
        let (data, len) = unsafe { (buffer.data()?, self.size(buffer.count, buffer.datatype)?) };
        error::count(size, "size")?;
        ensure!(position >= 0, ERR_ARG, "position {position} is negative");
        ensure!(
            len <= size - position || len == 0,
            ERR_TRUNCATE,
            "{len} bytes from position {position} on do not fit in {size}"
        );
        ensure!(len == 0 || !packed.is_null(), ERR_ARG, "the packed buffer is null");
        let packed = packed.wrapping_add(position as usize);
        // SAFETY: `len` bytes at `packed` are inside the caller's buffer.
        unsafe {
            match self {
                _ if len == 0 => {}
                Self::Native if packing => data.read(0..data.len(), packed),
                Self::Native => data.write(0..data.len(), packed),
                Self::External32 => {
                    let mut copy = if packing { data.packed() } else { Bytes::new(data.len()) };
                    let datatype = Object::<Datatype>::get(buffer.datatype)?;
                    datatype.translate(buffer.count as usize, packing, copy.start(), packed);
                    if !packing {
                        data.write(0..data.len(), copy.start());
                    }
                }
            }
        }
        Ok(position + len)
    }
}

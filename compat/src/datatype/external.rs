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
}

/// Whether scalars of this kind are in x87's format, which shows the integer bit that IEEE's hides.
fn is_x87(element: Element) -> bool {
    cfg!(target_arch = "x86_64") && matches!(element, Element::Extended | Element::ExtendedComplex)
}

fn export(scalars: Scalars, native: &[u8], external: &mut [u8]) {
    let mut bits = [0; 16];
    bits[..native.len()].copy_from_slice(native);
    let mut value = u128::from_le_bytes(bits);
    if is_x87(scalars.element) {
        value = (value >> 64 & 0xffff) << 112 | (value & (u64::MAX >> 1) as u128) << 49;
    }
    external.copy_from_slice(&value.to_be_bytes()[16 - scalars.external..]);
}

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
        let mut packed = packed.wrapping_add(position as usize);
        // SAFETY: `len` bytes at `packed` are inside the caller's buffer, and the scalars fill both
        // them and the native copy exactly.
        unsafe {
            match self {
                Self::Native if packing => data.read(0..data.len(), packed),
                Self::Native => data.write(0..data.len(), packed),
                Self::External32 => {
                    let mut copy = if packing { data.packed() } else { Bytes::new(data.len()) };
                    let mut native = copy.start();
                    let datatype = Object::<Datatype>::get(buffer.datatype)?;
                    datatype.for_each_scalar(buffer.count as usize, &mut |scalars| {
                        for _ in 0..scalars.count {
                            let (mut from, mut to) = ([0; 16], [0; 16]);
                            let (here, there) =
                                ((native, scalars.native), (packed, scalars.external));
                            let (source, dest) =
                                if packing { (here, there) } else { (there, here) };
                            source.0.copy_to(from.as_mut_ptr(), source.1);
                            let convert = if packing { export } else { import };
                            convert(scalars, &from[..source.1], &mut to[..dest.1]);
                            dest.0.copy_from(to.as_ptr(), dest.1);
                            (native, packed) =
                                (native.add(scalars.native), packed.add(scalars.external));
                        }
                    });
                    if !packing {
                        data.write(0..data.len(), copy.start());
                    }
                }
            }
        }
        Ok(position + len)
    }
}

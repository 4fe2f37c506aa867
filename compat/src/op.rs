//! Reduction operations. They all work on packed data, so nothing below knows about datatypes.

use crate::abi::{self, Element, Handle};
use crate::datatype::{Basic, Bytes};
use crate::object::Kind;
use crate::{Buffer, Datatype, Object, Ref, Result, ensure, error, kind};
use bytemuck::{Pod, Zeroable};
use farside_runtime::reduce::{
    And, Combine, Complex, Kernel, KernelFn, Max, Min, Operation, Or, Product, Sum, Xor,
};
use half::{bf16, f16};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// The program's function. Its count is an `int` or an `MPI_Count`; on these little-endian
/// machines one pointer serves for both.
pub type UserFn = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut i64, *mut Handle);

/// An operation.
pub struct Op {
    /// `None` if it is predefined.
    function: Option<UserFn>,
    commutes: bool,
}

impl Kind for Op {
    kind!(Op, OP_NULL, ERR_OP, "operation");
    const LEAKED: Option<&str> = Some("operations");

    fn predefine() {
        for &(_, handle, for_windows) in abi::OPERATIONS {
            Object::predefine(handle, Self { function: None, commutes: !for_windows });
        }
    }
}

impl Op {
    /// An operation of the program's.
    pub fn create(function: Option<UserFn>, commutes: bool) -> Result<Handle> {
        ensure!(function.is_some(), ERR_ARG, "the function is null");
        Ok(Ref::new(Self { function, commutes }).into_handle())
    }

    /// Whether it was declared commutative. Reductions keep the order of ranks regardless.
    pub fn commutes(&self) -> bool {
        self.commutes
    }
}

/// Gives the kernel for an operation on a datatype that only C can compute with.
pub type ForeignKernels = fn(op: Handle, datatype: Handle) -> Option<KernelFn>;

/// Where the C surface leaves its [`ForeignKernels`].
pub static FOREIGN_KERNELS: OnceLock<ForeignKernels> = OnceLock::new();

/// `MPI_LAND`, `MPI_LOR` or `MPI_LXOR`.
struct Logical<const OP: Handle>;

impl<T: Pod + PartialEq + From<bool>, const OP: Handle> Operation<T> for Logical<OP> {
    #[inline(always)]
    fn apply(left: T, right: T) -> T {
        let (left, right) = (left != T::zeroed(), right != T::zeroed());
        T::from(match OP {
            abi::LAND => left & right,
            abi::LOR => left | right,
            _ => left ^ right,
        })
    }
}

/// Operation `O` on 16-bit floats, by way of `f32`. That has over twice their precision, so a sum
/// or product that is rounded to both in turn is still the nearest.
struct ByWayOfSingle<O>(PhantomData<O>);

macro_rules! by_way_of_single {
    ($($type:ty),+) => {$(
        impl<O: Operation<f32>> Operation<$type> for ByWayOfSingle<O> {
            #[inline(always)]
            fn apply(left: $type, right: $type) -> $type {
                <$type>::from_f32(O::apply(left.to_f32(), right.to_f32()))
            }
        }
    )+};
}

by_way_of_single!(f16, bf16);

impl<O: Operation<Complex<f32>>> Operation<Complex<f16>> for ByWayOfSingle<O> {
    #[inline(always)]
    fn apply(left: Complex<f16>, right: Complex<f16>) -> Complex<f16> {
        let widen = |value: Complex<f16>| Complex::new(value.re.to_f32(), value.im.to_f32());
        let result = O::apply(widen(left), widen(right));
        Complex::new(f16::from_f32(result.re), f16::from_f32(result.im))
    }
}

/// A value and an index, packed.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Located<V, I>(V, I);

/// `MPI_MAXLOC` or `MPI_MINLOC`.
struct Locate<const GREATEST: bool>;

impl<V, I, const GREATEST: bool> Operation<Located<V, I>> for Locate<GREATEST>
where
    V: Copy + PartialOrd,
    I: Copy + PartialOrd,
{
    #[inline(always)]
    fn apply(left: Located<V, I>, right: Located<V, I>) -> Located<V, I> {
        let (Located(a, i), Located(b, j)) = (left, right);
        let better = if GREATEST { b > a } else { b < a };
        if better || (a == b && j < i) { right } else { left }
    }
}

/// The kernel of a predefined reduction on packed elements of `basic`, if the standard defines one.
#[inline]
pub fn kernel(op: Handle, basic: &Basic) -> Option<Kernel> {
    use Element::{
        BrainFloat, Byte, Complex as Cx, Extended, ExtendedComplex, Pair, Real, Signed, Unsigned,
    };
    use abi::{BAND, BOR, BXOR, LAND, LOR, LXOR, MAX, MAXLOC, MIN, MINLOC, PROD, SUM};
    // The kernel for the one of these types that has the size of `basic`.
    macro_rules! on {
        ($operation:ty: $($type:ty),+) => {
            [$(Kernel::of::<$type, $operation>()),+].into_iter().find(|kernel| kernel.width == basic.size)
        };
    }
    macro_rules! on_bits {
        ($operation:ty) => { on!($operation: u8, u16, u32, u64, i128) };
    }
    macro_rules! located {
        ($value:ty, $index:ty) => {
            if op == MAXLOC {
                on!(Locate<true>: Located<$value, $index>)
            } else {
                on!(Locate<false>: Located<$value, $index>)
            }
        };
    }
    macro_rules! on_floats {
        ($operation:ty) => {
            match basic.element {
                Real => on!($operation: f32, f64).or_else(|| on!(ByWayOfSingle<$operation>: f16)),
                _ => on!(ByWayOfSingle<$operation>: bf16),
            }
        };
    }
    macro_rules! on_complex {
        ($operation:ty) => {
            on!($operation: Complex<f32>, Complex<f64>)
                .or_else(|| on!(ByWayOfSingle<$operation>: Complex<f16>))
        };
    }
    let native = match (op, basic.element) {
        (SUM, Signed | Unsigned) => on_bits!(Sum),
        (PROD, Signed | Unsigned) => on_bits!(Product),
        (MAX, Unsigned) => on!(Max: u8, u16, u32, u64),
        (MIN, Unsigned) => on!(Min: u8, u16, u32, u64),
        (MAX, Signed) => on!(Max: i8, i16, i32, i64, i128),
        (MIN, Signed) => on!(Min: i8, i16, i32, i64, i128),
        (BAND, Signed | Unsigned | Byte) => on_bits!(And),
        (BOR, Signed | Unsigned | Byte) => on_bits!(Or),
        (BXOR, Signed | Unsigned | Byte) => on_bits!(Xor),
        (LAND, Signed | Unsigned | Element::Logical) => on_bits!(Logical<LAND>),
        (LOR, Signed | Unsigned | Element::Logical) => on_bits!(Logical<LOR>),
        (LXOR, Signed | Unsigned | Element::Logical) => on_bits!(Logical<LXOR>),
        (SUM, Real | BrainFloat) => on_floats!(Sum),
        (PROD, Real | BrainFloat) => on_floats!(Product),
        (MAX, Real | BrainFloat) => on_floats!(Max),
        (MIN, Real | BrainFloat) => on_floats!(Min),
        (SUM, Cx) => on_complex!(Sum),
        (PROD, Cx) => on_complex!(Product),
        (MAXLOC | MINLOC, Pair(value, _)) => match value {
            abi::SHORT => located!(i16, i32),
            abi::INT | abi::INTEGER => located!(i32, i32),
            abi::LONG => located!(i64, i32),
            abi::FLOAT => located!(f32, i32),
            abi::DOUBLE => located!(f64, i32),
            abi::REAL => located!(f32, f32),
            abi::DOUBLE_PRECISION => located!(f64, f64),
            _ => None,
        },
        (_, Extended | ExtendedComplex) => None,
        _ => return None,
    };
    native.or_else(|| {
        let function = FOREIGN_KERNELS.get()?(op, basic.handle)?;
        Some(Kernel { width: basic.size, function })
    })
}

/// An operation on one datatype.
pub enum Reducer {
    /// A predefined operation.
    Kernel(Kernel),
    /// The program's.
    User(UserFn, Ref<Datatype>),
}

impl Reducer {
    /// Checks that `op` applies to `datatype`.
    #[inline]
    pub unsafe fn new(op: Handle, datatype: Handle) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (function, datatype) =
            unsafe { (Object::<Op>::get(op)?.function, Object::<Datatype>::get(datatype)?) };
        if let Some(function) = function {
            return Ok(Self::User(function, datatype.share()));
        }
        let kernel = datatype.basic().and_then(|basic| kernel(op, basic));
        kernel.map(Self::Kernel).ok_or_else(|| undefined(op, datatype))
    }
}

/// The error for a predefined operation that does not apply to `datatype`.
#[cold]
pub fn undefined(op: Handle, datatype: &Object<Datatype>) -> crate::Error {
    let name = abi::OPERATIONS.iter().find(|entry| entry.1 == op).map_or("", |entry| entry.0);
    error!(ERR_OP, "MPI_{name} is not defined here for {}", datatype.label())
}

impl Combine for Reducer {
    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Kernel(kernel) => kernel.width,
            Self::User(_, datatype) => datatype.size().max(1),
        }
    }

    #[inline]
    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Kernel(kernel) => kernel.combine(out, left, right, count),
                Self::User(function, datatype) => {
                    let (size, longest) = (datatype.size(), datatype.extent().unsigned_abs());
                    let most = (USER_PIECE / longest.max(size).max(1)).max(1);
                    for first in (0..count).step_by(most) {
                        let at = |buffer: *const u8| buffer.add(first * size).cast_mut();
                        let buffers = [at(out), at(left), at(right)];
                        apply_user(*function, datatype, buffers, most.min(count - first));
                    }
                }
            }
        }
    }
}

/// The bytes that the program's function gets at a time. They bound its count, and the copies.
const USER_PIECE: usize = 1 << 20;

/// Shows packed operands to the program's function in the layout that it expects. The function
/// leaves its result in the second.
unsafe fn apply_user(
    function: UserFn,
    datatype: &Object<Datatype>,
    [out, left, right]: [*mut u8; 3],
    count: usize,
) {
    let (len, mut handle, mut number) = (count * datatype.size(), datatype.handle(), count as i64);
    let plan = datatype.plan().repeated(count, datatype.extent());
    let aligned = |buffer: *mut u8| buffer.addr().is_multiple_of(datatype.alignment());
    // SAFETY: each operand holds `len` bytes, and each copy spans the plan's bounds.
    unsafe {
        if let Some(offset) =
            plan.as_block().filter(|_| out != left && aligned(out) && aligned(left))
        {
            if out != right {
                out.copy_from(right, len);
            }
            let base = |buffer: *mut u8| buffer.wrapping_offset(-offset).cast();
            return function(base(left), base(out), &mut number, &mut handle);
        }
        // Functions assign whole structures, so padding up to the extent must be there too.
        let bounds = plan.bounds().expect("the buffer's bounds were checked");
        let padding = datatype.extent().unsigned_abs();
        let low = (bounds.start - padding as isize) & !15;
        let mut copies = [(); 2].map(|()| Bytes::new(bounds.end.abs_diff(low) + padding));
        let [first, second] = copies.each_mut().map(|copy| copy.start().wrapping_offset(-low));
        plan.unpack(first, 0..len, left);
        plan.unpack(second, 0..len, right);
        function(first.cast(), second.cast(), &mut number, &mut handle);
        plan.pack(second, 0..len, out);
    }
}

/// `MPI_Reduce_local`.
pub unsafe fn reduce_local(source: *const c_void, dest: Buffer, op: Handle) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let (from, to) = (dest.at(source).data()?, dest.data()?);
        let reducer = Reducer::new(op, dest.datatype)?;
        ensure!(
            to.is_empty() || source != dest.start.cast(),
            ERR_BUFFER,
            "both buffers are {source:p}"
        );
        let (mut left, mut right) = (from.staged(true), to.staged(true));
        reducer.combine(right.start(), left.start(), right.start(), to.len() / reducer.width());
        right.store();
    }
    Ok(())
}

//! Element-wise operations for reductions, in the widest vectors that the processor has.

use bytemuck::Pod;
pub use num_complex::Complex;

/// An associative operation on arrays of fixed-size elements.
pub trait Combine {
    /// The size of an element in bytes.
    fn width(&self) -> usize;

    /// Sets `out[i]` to `left[i]` combined with `right[i]`. `left` comes from the lower ranks.
    ///
    /// # Safety
    /// All three hold `count` elements, which need not be aligned, and nobody else writes them
    /// meanwhile. `out` is equal to or disjoint from each of the others.
    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, count: usize);
}

/// A [`Combine`] that is a plain function, which may be written in C.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// The size of an element in bytes.
    pub width: usize,
    /// [`Combine::combine`].
    pub function: KernelFn,
}

/// The function of a [`Kernel`].
pub type KernelFn =
    unsafe extern "C" fn(out: *mut u8, left: *const u8, right: *const u8, count: usize);

impl Kernel {
    /// The kernel for operation `O` on elements of type `T`.
    pub const fn of<T: Pod, O: Operation<T>>() -> Self {
        unsafe extern "C" fn function<T: Pod, O: Operation<T>>(
            out: *mut u8,
            left: *const u8,
            right: *const u8,
            count: usize,
        ) {
            // SAFETY: the contract of `Combine::combine`.
            unsafe {
                let (out, left, right) = (out.cast::<T>(), left.cast::<T>(), right.cast::<T>());
                match count {
                    1 => {
                        out.write_unaligned(O::apply(left.read_unaligned(), right.read_unaligned()))
                    }
                    _ => combine(out, left, right, count, O::apply),
                }
            }
        }
        Self { width: size_of::<T>(), function: function::<T, O> }
    }
}

impl Combine for Kernel {
    #[inline]
    fn width(&self) -> usize {
        self.width
    }

    #[inline]
    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.function)(out, left, right, count) }
    }
}

/// [`Combine::combine`] for any function on two elements.
///
/// # Safety
/// As for that method.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub unsafe fn combine<T: Pod, F: Fn(T, T) -> T>(
    out: *mut T,
    left: *const T,
    right: *const T,
    count: usize,
    apply: F,
) {
    // In the first two loops the compiler sees that one pointer is read and written. Otherwise it
    // would find the overlap at run time and not use vectors.
    // SAFETY: every index is below `count`, and any bits are a `T`.
    let step = |to: *mut T, a: *const T, b: *const T, i| unsafe {
        to.add(i).write_unaligned(apply(a.add(i).read_unaligned(), b.add(i).read_unaligned()));
    };
    if left == out {
        (0..count).for_each(|i| step(out, out, right, i));
    } else if right == out {
        (0..count).for_each(|i| step(out, left, out, i));
    } else {
        (0..count).for_each(|i| step(out, left, right, i));
    }
}

/// An operation on two elements of type `T`.
pub trait Operation<T> {
    /// Combines them.
    fn apply(left: T, right: T) -> T;
}

/// The sum. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Sum;
/// The product. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Product;
/// The least.
#[derive(Clone, Copy, Debug)]
pub struct Min;
/// The greatest.
#[derive(Clone, Copy, Debug)]
pub struct Max;
/// Bitwise and.
#[derive(Clone, Copy, Debug)]
pub struct And;
/// Bitwise or.
#[derive(Clone, Copy, Debug)]
pub struct Or;
/// Bitwise exclusive or.
#[derive(Clone, Copy, Debug)]
pub struct Xor;

macro_rules! operations {
    ($types:tt: $($name:ident => $apply:expr),+) => { $(operations!(@each $types $name $apply);)+ };
    (@each [$($type:ty),+] $name:ident $apply:expr) => {$(
        impl Operation<$type> for $name {
            #[inline(always)]
            fn apply(left: $type, right: $type) -> $type {
                let apply: fn($type, $type) -> $type = $apply;
                apply(left, right)
            }
        }
    )+};
}

operations!([i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize]:
    Sum => |a, b| a.wrapping_add(b), Product => |a, b| a.wrapping_mul(b),
    Min => |a, b| a.min(b), Max => |a, b| a.max(b),
    And => |a, b| a & b, Or => |a, b| a | b, Xor => |a, b| a ^ b);
operations!([f32, f64]: Min => |a, b| if b < a { b } else { a }, Max => |a, b| if b > a { b } else { a });
operations!([f32, f64, Complex<f32>, Complex<f64>]: Sum => |a, b| a + b, Product => |a, b| a * b);

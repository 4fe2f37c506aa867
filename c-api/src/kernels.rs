//! The reduction kernel for each C type.

use farside_runtime::reduce::{Complex, Kernel, Max, Min, Operation, Product, Sum};

/// A C `long double`, which only C can do arithmetic on.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct LongDouble([u8; 16]);

/// A type that operation `O` applies to.
pub(crate) trait Reducible<O> {
    const KERNEL: Kernel;
}

macro_rules! in_rust {
    ($($type:ty),+) => {$(
        impl<O: Operation<$type>> Reducible<O> for $type {
            const KERNEL: Kernel = Kernel::of::<$type, O>();
        }
    )+};
}

in_rust!(i8, i16, i32, i64, u8, u16, u32, u64, f32, f64, Complex<f32>, Complex<f64>);

macro_rules! in_c {
    ($($operation:ty => $function:ident),+) => {$(
        unsafe extern "C" {
            fn $function(out: *mut u8, left: *const u8, right: *const u8, count: usize);
        }
        impl Reducible<$operation> for LongDouble {
            const KERNEL: Kernel = Kernel { width: size_of::<Self>(), function: $function };
        }
    )+};
}

in_c!(Sum => farside_long_double_sum, Product => farside_long_double_product,
    Min => farside_long_double_min, Max => farside_long_double_max);

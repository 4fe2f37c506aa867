//! The reduction kernel for each C type.

use farside_compat::abi;
use farside_runtime::reduce::{Complex, Kernel, KernelFn, Max, Min, Operation, Product, Sum};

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

/// The kernels of MPI's operations on the datatypes that only C has.
pub(crate) fn for_mpi(op: abi::Handle, datatype: abi::Handle) -> Option<KernelFn> {
    macro_rules! choose {
        ($($op:ident, $datatype:pat => $function:ident;)+) => {
            match (op, datatype) {
                $((abi::$op, $datatype) => {
                    unsafe extern "C" {
                        fn $function(out: *mut u8, left: *const u8, right: *const u8, count: usize);
                    }
                    Some($function)
                })+
                _ => None,
            }
        };
    }
    use abi::{C_LONG_DOUBLE_COMPLEX, CXX_LONG_DOUBLE_COMPLEX};
    choose! {
        SUM, abi::LONG_DOUBLE => farside_long_double_sum;
        PROD, abi::LONG_DOUBLE => farside_long_double_product;
        MIN, abi::LONG_DOUBLE => farside_long_double_min;
        MAX, abi::LONG_DOUBLE => farside_long_double_max;
        SUM, C_LONG_DOUBLE_COMPLEX | CXX_LONG_DOUBLE_COMPLEX => farside_long_double_complex_sum;
        PROD, C_LONG_DOUBLE_COMPLEX | CXX_LONG_DOUBLE_COMPLEX => farside_long_double_complex_product;
        MINLOC, abi::LONG_DOUBLE_INT => farside_long_double_minloc;
        MAXLOC, abi::LONG_DOUBLE_INT => farside_long_double_maxloc;
        SUM, abi::REAL16 => farside_quad_sum;
        PROD, abi::REAL16 => farside_quad_product;
        MIN, abi::REAL16 => farside_quad_min;
        MAX, abi::REAL16 => farside_quad_max;
        SUM, abi::COMPLEX32 => farside_quad_complex_sum;
        PROD, abi::COMPLEX32 => farside_quad_complex_product;
    }
}

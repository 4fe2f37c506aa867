//! A context's puts and gets: of bytes, of one value, and of strided blocks.

use super::{Completion, Context};
use crate::route::{Access, ROUTES, Route};
use crate::shm::{self, Strided};
use crate::{Job, Result};
use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering, fence};

#[allow(clippy::missing_safety_doc, reason = "the type's documentation gives the one contract")]
impl Context {
    /// Copies `len` bytes to `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped(Access::Write, dest, len, pe) else {
                return self.put_cold(dest, source, len, pe, when);
            };
            shm::overwrite(target, source, len);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    pub(super) unsafe fn put_cold(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        let job = Job::current()?;
        // SAFETY: as in `put`.
        unsafe {
            match job.route(Access::Write, dest, len, pe)? {
                Route::Mapped(target) => shm::overwrite(target, source, len),
                Route::Remote(offset) => self.channel(job)?.put(pe, offset, source, len, when)?,
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `source` on `pe`.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped(Access::Read, source, len, pe) else {
                return self.get_cold(dest, source, len, pe, when);
            };
            shm::copy(dest, target, len);
        }
        Self::delivered();
        Ok(())
    }

    #[cold]
    #[inline(never)]
    unsafe fn get_cold(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        when: Completion,
    ) -> Result {
        let job = Job::current()?;
        // SAFETY: as in `get`.
        unsafe {
            match job.route(Access::Read, source, len, pe)? {
                Route::Mapped(target) => shm::copy(dest, target, len),
                Route::Remote(offset) => self.channel(job)?.get(dest, pe, offset, len, when)?,
            }
        }
        Self::delivered();
        Ok(())
    }

    /// A get has its data when it returns, so no later access may pass its loads.
    #[inline(always)]
    fn delivered() {
        fence(Ordering::Acquire);
    }

    /// Writes one value, which has no padding, to `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put_value<T: Copy>(&self, dest: *mut T, value: T, pe: usize) -> Result {
        /// Keeps the value in a register on the mapped path.
        #[inline(never)]
        unsafe fn unmapped<T>(dest: *mut T, value: T, pe: usize, context: &Context) -> Result {
            // SAFETY: both are done with `value` when they return.
            unsafe {
                let (source, len) = ((&raw const value).cast(), size_of::<T>());
                match context.stream(dest.cast(), len) {
                    Some((channel, offset)) if channel.stream_put(pe, offset, source, len) => {
                        Ok(())
                    }
                    _ => cold(dest, value, pe, context),
                }
            }
        }
        #[cold]
        #[inline(never)]
        unsafe fn cold<T>(dest: *mut T, value: T, pe: usize, context: &Context) -> Result {
            // SAFETY: a blocking put is done with `value` when it returns.
            unsafe {
                context.put_cold(
                    dest.cast(),
                    (&raw const value).cast(),
                    size_of::<T>(),
                    pe,
                    Completion::Blocking,
                )
            }
        }
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped_word(Access::Write, dest.cast(), size_of::<T>(), pe)
            else {
                std::hint::cold_path();
                return unmapped(dest, value, pe, self);
            };
            shm::store(target.cast(), value);
        }
        Ok(())
    }

    /// Reads one value, for which any bits are valid, from `source` on `pe`.
    #[inline(always)]
    pub unsafe fn get_value<T: Copy>(&self, source: *const T, pe: usize) -> Result<T> {
        #[cold]
        #[inline(never)]
        unsafe fn cold<T>(source: *const T, pe: usize, context: &Context) -> Result<T> {
            let mut value = MaybeUninit::<T>::uninit();
            // SAFETY: a blocking get has filled `value` when it returns.
            unsafe {
                context.get_cold(
                    value.as_mut_ptr().cast(),
                    source.cast(),
                    size_of::<T>(),
                    pe,
                    Completion::Blocking,
                )?;
                Ok(value.assume_init())
            }
        }
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            let Some(target) = ROUTES.mapped_word(Access::Read, source.cast(), size_of::<T>(), pe)
            else {
                return cold(source, pe, self);
            };
            let value = shm::load(target.cast());
            Self::delivered();
            Ok(value)
        }
    }

    /// The route to the first block of `shape`, whose blocks lie `stride` apart at the target.
    #[inline(always)]
    fn route_strided(
        access: Access,
        first: *const u8,
        shape: &Strided,
        stride: isize,
        pe: usize,
    ) -> Result<Route> {
        let (below, len) = shape.reach(stride);
        let lowest = first.wrapping_sub(below);
        let route = match ROUTES.mapped(access, lowest, len, pe) {
            Some(target) => Route::Mapped(target),
            None => Job::current()?.route(access, lowest, len, pe)?,
        };
        Ok(match route {
            Route::Mapped(target) => Route::Mapped(target.wrapping_add(below)),
            Route::Remote(offset) => Route::Remote(offset + below),
        })
    }

    /// Copies the blocks of `shape` to `pe`. It is blocking.
    pub unsafe fn put_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        shape: &Strided,
        pe: usize,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            match Self::route_strided(Access::Write, dest, shape, shape.dest_stride, pe)? {
                Route::Mapped(target) => shm::copy_strided(target, source, shape),
                Route::Remote(offset) => {
                    self.channel(Job::current()?)?.put_strided(pe, offset, source, shape)?
                }
            }
        }
        Ok(())
    }

    /// Copies the blocks of `shape` from `pe`. It is blocking.
    pub unsafe fn get_strided(
        &self,
        dest: *mut u8,
        source: *const u8,
        shape: &Strided,
        pe: usize,
    ) -> Result {
        // SAFETY: the route vouches for the target, and the caller for the rest.
        unsafe {
            match Self::route_strided(Access::Read, source, shape, shape.source_stride, pe)? {
                Route::Mapped(target) => shm::copy_strided(dest, target, shape),
                Route::Remote(offset) => {
                    self.channel(Job::current()?)?.get_strided(dest, pe, offset, shape)?
                }
            }
        }
        Self::delivered();
        Ok(())
    }
}

//! Counted objects, and the tables that find them by handle without a lock.
//!
//! An object lives while the program holds a handle to it or the library holds a [`Ref`], so it may
//! be freed while operations still use it. Predefined objects are not counted, which keeps atomic
//! instructions off the paths that use them.

use crate::abi::{self, FIRST_INDEX, Handle, INDICES};
use crate::{Error, Result};
use farside_runtime::observe;
use std::fmt;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering, fence};
use std::sync::{Mutex, Once};

/// A type of object that C names by a handle.
pub trait Kind: Send + Sync + Sized + 'static {
    /// The null handle.
    const NULL: Handle;
    /// The error class for a bad handle.
    const CLASS: i32;
    /// What messages call it.
    const NOUN: &str;

    /// What a list of leaks calls them, if it has them.
    const LEAKED: Option<&str> = None;

    /// Its one table.
    fn table() -> &'static Table<Self>;

    /// Makes the predefined objects. It runs once, when one is first missed.
    fn predefine() {}

    /// A better explanation than a bad handle, if there is one.
    fn excuse() -> Result {
        Ok(())
    }
}

/// Implements the constants and the table of a [`Kind`].
#[macro_export]
macro_rules! kind {
    ($type:ty, $null:ident, $class:ident, $noun:literal) => {
        const NULL: $crate::Handle = $crate::abi::$null;
        const CLASS: i32 = $crate::abi::$class;
        const NOUN: &str = $noun;

        #[inline(always)]
        fn table() -> &'static $crate::object::Table<Self> {
            static TABLE: $crate::object::Table<$type> = $crate::object::Table::new();
            &TABLE
        }
    };
}

const CHUNK: usize = 1 << 13;
type Chunk<T> = [AtomicPtr<Object<T>>; CHUNK];

/// All objects of a kind.
pub struct Table<T> {
    first: Chunk<T>,
    rest: [AtomicPtr<Chunk<T>>; INDICES / CHUNK],
    /// How many indices were ever given out, and those that came back.
    indices: Mutex<(usize, Vec<usize>)>,
    predefined: Once,
}

impl<T> Table<T> {
    /// An empty table.
    #[allow(clippy::new_without_default, reason = "a table is only ever a static")]
    pub const fn new() -> Self {
        Self {
            first: [const { AtomicPtr::new(null_mut()) }; CHUNK],
            rest: [const { AtomicPtr::new(null_mut()) }; INDICES / CHUNK],
            indices: Mutex::new((0, Vec::new())),
            predefined: Once::new(),
        }
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> Option<&AtomicPtr<Object<T>>> {
        self.first.get(index).or_else(|| {
            // SAFETY: chunks are never freed.
            let chunk = unsafe { self.rest[index / CHUNK].load(Ordering::Acquire).as_ref() }; // [chunk]
            Some(&chunk?[index % CHUNK])
        })
    }

    fn take_index(&self) -> usize {
        let (used, free) = &mut *self.indices.lock().unwrap();
        free.pop().unwrap_or_else(|| {
            let index = FIRST_INDEX + *used;
            assert!(index < INDICES, "more than {INDICES} objects of one kind are alive");
            *used += 1;
            if self.slot(index).is_none() {
                let chunk = Box::new([const { AtomicPtr::new(null_mut()) }; CHUNK]);
                self.rest[index / CHUNK].store(Box::into_raw(chunk), Ordering::Release); // [chunk]
            }
            index
        })
    }

    /// Makes every handle invalid. The objects are not dropped, and leak checkers can still reach them.
    pub fn forget_all(&self) {
        static FORGOTTEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let end = FIRST_INDEX + self.indices.lock().unwrap().0;
        let slots = (0..end).filter_map(|index| self.slot(index));
        let objects = slots.map(|slot| slot.swap(null_mut(), Ordering::Relaxed).addr());
        FORGOTTEN.lock().unwrap().extend(objects.filter(|&address| address != 0));
    }
}

/// A value with a handle.
#[repr(C)]
pub struct Object<T> {
    handle: Handle,
    /// The program's handles and the library's references.
    refs: AtomicUsize,
    /// The program's handles alone.
    names: AtomicUsize,
    value: T,
}

impl<T: Kind> Object<T> {
    /// The object that `handle` names.
    ///
    /// # Safety
    /// The program does not free it while the reference is in use.
    #[inline(always)]
    pub unsafe fn get<'a>(handle: Handle) -> Result<&'a Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::find(handle).map_or_else(|| Self::get_slowly(handle), Ok) }
    }

    /// As [`get`](Self::get), but it makes no call and may miss a predefined object at first.
    #[inline(always)]
    pub unsafe fn find<'a>(handle: Handle) -> Option<&'a Self> {
        let object = T::table().slot(abi::index_of(handle))?.load(Ordering::Acquire); // [object]
        // SAFETY: a slot is cleared before its object is dropped.
        unsafe { object.as_ref() }.filter(|object| object.handle == handle)
    }

    #[cold]
    #[inline(never)]
    unsafe fn get_slowly<'a>(handle: Handle) -> Result<&'a Self> {
        T::table().predefined.call_once(T::predefine);
        // SAFETY: the caller's promise.
        unsafe { Self::find(handle) }
            .ok_or_else(|| T::excuse().err().unwrap_or_else(|| invalid::<T>(handle)))
    }

    /// The predefined object that `handle` is known to name.
    pub fn named(handle: Handle) -> &'static Self {
        assert!(abi::is_predefined(handle));
        // SAFETY: predefined objects are never dropped.
        unsafe { Self::get(handle) }.expect("the handle is predefined")
    }

    /// Makes `value` the predefined object of `handle`.
    pub fn predefine(handle: Handle, value: T) -> &'static Self {
        Self::install(handle, value).leak()
    }

    fn install(handle: Handle, value: T) -> Ref<T> {
        let (refs, names) = (AtomicUsize::new(1), AtomicUsize::new(0));
        let object = NonNull::from(Box::leak(Box::new(Self { handle, refs, names, value })));
        let slot = T::table().slot(abi::index_of(handle)).expect("the index has its chunk");
        slot.store(object.as_ptr(), Ordering::Release); // [object]
        Ref(object)
    }

    /// Its handle, for a use that the program will not free.
    #[inline(always)]
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Whether it is predefined.
    #[inline(always)]
    pub fn is_predefined(&self) -> bool {
        abi::is_predefined(self.handle)
    }

    /// A reference that keeps it alive.
    #[inline(always)]
    pub fn share(&self) -> Ref<T> {
        if !self.is_predefined() {
            self.refs.fetch_add(1, Ordering::Relaxed);
        }
        Ref(NonNull::from(self))
    }

    /// Frees the program's `handle` and sets it to null. If it is the last one, `last` runs first,
    /// and can refuse.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    pub unsafe fn free(handle: &mut Handle, last: impl FnOnce(&Self) -> Result) -> Result {
        // SAFETY: the caller's promise.
        let object = unsafe { Self::get(*handle)? };
        if !object.is_predefined() {
            let one_of_several = |names| (names > 1).then(|| names - 1);
            match object.names.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_of_several) {
                Ok(_) => {}
                Err(0) => return Err(invalid::<T>(*handle)),
                Err(_) => {
                    last(object)?;
                    T::LEAKED.inspect(|kind| observe::destroyed(kind, *handle as usize));
                    object.names.fetch_sub(1, Ordering::Relaxed);
                }
            }
            drop(Ref(NonNull::from(object)));
        }
        *handle = T::NULL;
        Ok(())
    }

    /// As [`free`](Self::free), but it refuses a predefined object.
    pub unsafe fn free_own(handle: &mut Handle, last: impl FnOnce(&Self) -> Result) -> Result {
        // SAFETY: the caller's promise.
        if unsafe { Self::get(*handle)? }.is_predefined() {
            let noun = T::NOUN;
            return Err(Error::new(
                T::CLASS,
                format_args!("{noun} {} is predefined", Label(*handle)),
            ));
        }
        // SAFETY: the caller's promise.
        unsafe { Self::free(handle, last) }
    }

    /// Whether the program has freed all its handles, so that only the library keeps it.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.names.load(Ordering::Relaxed) == 0
    }
}

/// Shows a handle by its name in C, or else as a number.
struct Label(Handle);

impl Label {
    fn name(&self) -> Option<String> {
        // The constants that are not handles are far below any handle.
        let mut known = abi::constants().filter(|_| self.0.unsigned_abs() as usize >= INDICES);
        known.find(|constant| constant.2 == self.0).map(|constant| constant.0)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().unwrap_or_else(|| format!("{:#x}", self.0)))
    }
}

fn invalid<T: Kind>(handle: Handle) -> Error {
    let (noun, label) = (T::NOUN, Label(handle));
    let cause = match label.name() {
        _ if handle == T::NULL => format!("the {noun} is null"),
        Some(name) => format!("{name} is not a valid {noun} here"),
        None => format!("{noun} {label} does not exist or has been freed"),
    };
    Error::new(T::CLASS, format_args!("{cause}"))
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

/// A counted reference.
pub struct Ref<T: Kind>(NonNull<Object<T>>);

// SAFETY: it is a shared reference to a `Sync` value, counted atomically.
unsafe impl<T: Kind> Send for Ref<T> {}
// SAFETY: as above.
unsafe impl<T: Kind> Sync for Ref<T> {}

impl<T: Kind> Ref<T> {
    /// Gives `value` a handle.
    pub fn new(value: T) -> Self {
        Object::install(abi::handle_at(T::NULL, T::table().take_index()), value)
    }

    /// Hands the reference to the program, which frees it with [`Object::free`].
    pub fn into_handle(self) -> Handle {
        if !self.is_predefined() && self.names.fetch_add(1, Ordering::Relaxed) == 0 {
            T::LEAKED.inspect(|kind| observe::created(kind, self.handle as usize));
        }
        self.leak().handle
    }

    /// Keeps the object for good.
    pub fn leak(self) -> &'static Object<T> {
        // SAFETY: the count that this reference holds is never given back.
        unsafe { std::mem::ManuallyDrop::new(self).0.as_ref() }
    }

    #[cold]
    fn release(&mut self) {
        if self.refs.fetch_sub(1, Ordering::Release) != 1 {
            return; // [last]
        }
        fence(Ordering::Acquire); // [last]
        let (table, index) = (T::table(), abi::index_of(self.handle));
        table.slot(index).expect("it was installed").store(null_mut(), Ordering::Relaxed);
        table.indices.lock().unwrap().1.push(index);
        // SAFETY: `install` made this box, and that was the last reference.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T: Kind> Deref for Ref<T> {
    type Target = Object<T>;

    #[inline(always)]
    fn deref(&self) -> &Object<T> {
        // SAFETY: the reference keeps the object alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Kind> Clone for Ref<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.share()
    }
}

impl<T: Kind> Drop for Ref<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_predefined() {
            self.release();
        }
    }
}

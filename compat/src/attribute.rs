//! What a program attaches to communicators, datatypes and windows: attributes and a name.
//!
//! No lock is held while a callback runs, since it may make any call.

use crate::abi::{self, Handle};
use crate::object::Kind;
use crate::{Error, Object, Ref, Result, ensure, kind};
use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Mutex;

/// Called when an object is duplicated.
pub type CopyFn =
    unsafe extern "C" fn(Handle, i32, *mut c_void, *mut c_void, *mut *mut c_void, *mut i32) -> i32;
/// Called when an attribute goes.
pub type DeleteFn = unsafe extern "C" fn(Handle, i32, *mut c_void, *mut c_void) -> i32;

/// A key for attributes.
pub struct Keyval {
    /// The null handle of the kind of object that it is for.
    owner: Handle,
    copy: Option<CopyFn>,
    delete: Option<DeleteFn>,
    extra: usize,
}

impl Kind for Keyval {
    kind!(Keyval, KEYVAL_INVALID, ERR_KEYVAL, "attribute key");
}

impl Keyval {
    /// A key for the kind of object whose null handle is `owner`.
    pub fn create(
        owner: Handle,
        copy: Option<CopyFn>,
        delete: Option<DeleteFn>,
        extra: *mut c_void,
    ) -> Handle {
        Ref::new(Self { owner, copy, delete, extra: extra.expose_provenance() }).into_handle()
    }

    /// Frees a key that was made for `owner`.
    ///
    /// While attributes still use the key it may be freed again, which programs for MPICH do in
    /// their delete functions.
    pub unsafe fn free(owner: Handle, key: &mut Handle) -> Result {
        // SAFETY: the caller's promise.
        if unsafe { Self::get(owner, *key)? }.is_abandoned() {
            *key = Self::NULL;
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { Object::<Self>::free(key, |_| Ok(())) }
    }

    unsafe fn get<'a>(owner: Handle, key: Handle) -> Result<&'a Object<Self>> {
        // SAFETY: the caller's promise.
        let keyval = unsafe { Object::<Self>::get(key)? };
        ensure!(keyval.owner == owner, ERR_KEYVAL, "key {key:#x} is for another kind of object");
        Ok(keyval)
    }
}

/// An object's name, and its attributes in the order in which they were set.
#[derive(Default)]
pub struct Attributes {
    name: Mutex<Vec<u8>>,
    list: Mutex<Vec<(Ref<Keyval>, usize)>>,
}

impl Attributes {
    /// The object's name.
    pub fn name(&self) -> Vec<u8> {
        self.name.lock().unwrap().clone()
    }

    /// Sets the name, cut to the length that fits and without trailing spaces.
    pub fn set_name(&self, name: &[u8]) {
        let name = &name[..name.len().min(abi::MAX_OBJECT_NAME as usize - 1)];
        *self.name.lock().unwrap() = name.trim_ascii_end().to_vec();
    }

    fn value(&self, key: Handle) -> Option<usize> {
        self.list.lock().unwrap().iter().find(|entry| entry.0.handle() == key).map(|entry| entry.1)
    }
}

/// A kind of object that has attributes.
pub trait Attributed: Kind {
    /// Its attributes.
    fn attributes(&self) -> &Attributes;

    /// If the standard defines `key` for this kind: the attribute, if it has one.
    fn predefined_attribute(&self, _key: Handle) -> Option<Option<*mut c_void>> {
        None
    }
}

impl<T: Attributed> Object<T> {
    /// The value under `key`, if there is one.
    pub unsafe fn attribute(&self, key: Handle) -> Result<Option<*mut c_void>> {
        if let Some(value) = self.predefined_attribute(key) {
            return Ok(value);
        }
        // SAFETY: the caller's promise.
        unsafe { Keyval::get(T::NULL, key)? };
        Ok(self.attributes().value(key).map(pointer))
    }

    /// Deletes the value under `key`, and sets a new one.
    pub unsafe fn set_attribute(&self, key: Handle, value: *mut c_void) -> Result {
        // SAFETY: the caller's promise.
        let keyval = unsafe { Keyval::get(T::NULL, key)?.share() };
        self.remove(&keyval)?;
        self.attributes().list.lock().unwrap().push((keyval, value.expose_provenance()));
        Ok(())
    }

    /// Deletes the value under `key`, if there is one.
    pub unsafe fn delete_attribute(&self, key: Handle) -> Result {
        // SAFETY: the caller's promise.
        self.remove(&unsafe { Keyval::get(T::NULL, key)?.share() })
    }

    fn remove(&self, keyval: &Ref<Keyval>) -> Result {
        let key = keyval.handle();
        if let Some((value, delete)) = self.attributes().value(key).zip(keyval.delete) {
            // SAFETY: the program gave this function for just this call.
            let code = unsafe { delete(self.handle(), key, pointer(value), pointer(keyval.extra)) };
            Error::check(code, "attribute delete")?;
        }
        self.attributes().list.lock().unwrap().retain(|entry| entry.0.handle() != key);
        Ok(())
    }

    /// Deletes all attributes, the newest first.
    pub fn delete_attributes(&self) -> Result {
        let newest = || self.attributes().list.lock().unwrap().last().map(|entry| entry.0.clone());
        std::iter::from_fn(newest).try_for_each(|keyval| self.remove(&keyval))
    }

    /// Gives a duplicate the attributes that the copy functions choose.
    pub fn copy_attributes(&self, to: &Self) -> Result {
        let list = self.attributes().list.lock().unwrap().clone();
        for (keyval, value) in list {
            let Some(copy) = keyval.copy else { continue };
            let (mut copied, mut keep) = (std::ptr::null_mut(), 0);
            let (key, extra) = (keyval.handle(), pointer(keyval.extra));
            // SAFETY: the program gave this function for just this call.
            let code =
                unsafe { copy(self.handle(), key, extra, pointer(value), &mut copied, &mut keep) };
            // The copy's failure is the one to report.
            Error::check(code, "attribute copy").inspect_err(|_| drop(to.delete_attributes()))?;
            if keep != 0 {
                to.attributes().list.lock().unwrap().push((keyval, copied.expose_provenance()));
            }
        }
        Ok(())
    }
}

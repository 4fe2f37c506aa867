//! A PE's connection to a PMIx launcher, through `libpmix`, which is thread-safe.

mod sys;

use crate::launcher::Protocol;
use crate::{Error, check_can_load, without_signals};
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use sys::{Api, ByteObject, Data, Info, Proc, Value};

pub struct Client {
    api: Api,
    me: Proc,
    size: usize,
}

impl Client {
    pub fn connect() -> Result<Self, Error> {
        check_can_load("PMIx")?;
        let api = Api::load().map_err(|error| {
            Error(format!(
                "the launcher speaks PMIx, whose library cannot be loaded ({error}): install \
                 libpmix.so.2, or add its folder to LD_LIBRARY_PATH"
            ))
        })?;
        let mut client = Self { api, me: Proc { nspace: [0; 256], rank: 0 }, size: 0 };
        // The library starts a thread, which must not take the program's signals.
        // SAFETY: `me` is writable, and there are no options.
        let status =
            without_signals(|| unsafe { (client.api.init)(&mut client.me, null_mut(), 0) });
        client.check("PMIx_Init", status)?;
        // SAFETY: `fetch` has checked the value's kind.
        let size = |data: &Data| unsafe { data.uint32 } as usize;
        client.size = client.fetch(sys::RANK_WILDCARD, sys::JOB_SIZE, sys::UINT32, size)?;
        Ok(client)
    }

    fn check(&self, call: &str, status: sys::Status) -> Result<(), Error> {
        if status == sys::SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.api.error_string)(status)) };
        Err(Error(format!("{call} failed with {}", name.to_string_lossy())))
    }

    /// Gets a value, which must be of the given `kind`, and passes it to `read`.
    fn fetch<T>(
        &self,
        rank: u32,
        key: &str,
        kind: u16,
        read: impl FnOnce(&Data) -> T,
    ) -> Result<T, Error> {
        let (owner, name) = (Proc { rank, ..self.me }, c_string(key)?);
        let mut value = null_mut();
        // SAFETY: all pointers are valid for the call.
        let status = unsafe { (self.api.get)(&owner, name.as_ptr(), null(), 0, &mut value) };
        self.check("PMIx_Get", status)?;
        // SAFETY: on success we own the value. It and its bytes come from `malloc`, and not every
        // version has a function to release them.
        unsafe {
            let result = ((*value).kind == kind).then(|| read(&(*value).data));
            if (*value).kind == sys::BYTE_OBJECT {
                libc::free((*value).data.bo.bytes.cast_mut().cast());
            }
            libc::free(value.cast());
            result.ok_or_else(|| Error(format!("PMIx_Get gave the wrong type for {key}")))
        }
    }
}

impl Protocol for Client {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.me.rank as usize, self.size)
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        // A leading byte spares the library an empty object.
        let (name, bytes) = (c_string(&qualified(key))?, [&[0], value].concat());
        let bo = ByteObject { bytes: bytes.as_ptr(), size: bytes.len() };
        let mut value = Value { kind: sys::BYTE_OBJECT, data: Data { bo } };
        // SAFETY: the library copies the key and the value.
        self.check("PMIx_Put", unsafe { (self.api.put)(sys::GLOBAL, name.as_ptr(), &mut value) })
    }

    fn barrier(&self) -> Result<(), Error> {
        let value = Value { kind: sys::BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value };
        collect.key[..sys::COLLECT_DATA.len()].copy_from_slice(sys::COLLECT_DATA.as_bytes());
        // SAFETY: the library is initialized. No list of processes means the whole job.
        unsafe {
            self.check("PMIx_Commit", (self.api.commit)())?;
            self.check("PMIx_Fence", (self.api.fence)(null(), 0, &collect, 1))
        }
    }

    fn get(&self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        let bytes = self.fetch(rank as u32, &qualified(key), sys::BYTE_OBJECT, |data| {
            // SAFETY: `fetch` has checked the value's kind, and keeps it alive.
            unsafe {
                (data.bo.size > 0)
                    .then(|| std::slice::from_raw_parts(data.bo.bytes, data.bo.size)[1..].to_vec())
            }
        });
        bytes?.ok_or_else(|| Error("PMIx_Get gave an empty value".into()))
    }

    fn finalize(&self) {
        // SAFETY: the library is initialized, and this is its last use.
        unsafe { (self.api.finalize)(null(), 0) };
    }

    fn abort(&self, status: i32) {
        // SAFETY: the library is initialized. No list of processes means the whole job.
        unsafe { (self.api.abort)(status, c"a PE ended the job".as_ptr(), null_mut(), 0) };
    }
}

/// Keeps our keys apart from those of other libraries in the process.
fn qualified(key: &str) -> String {
    format!("farside.{key}")
}

fn c_string(key: &str) -> Result<CString, Error> {
    CString::new(key).map_err(|_| Error(format!("{key:?} is not a valid key")))
}

//! Info objects: keys with values, in the order in which they were first set.

use crate::abi::{self, Handle};
use crate::object::Kind;
use crate::{Object, Ref, Result, ensure, error, kind, memory, world};
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

/// An info object.
#[derive(Default)]
pub struct Info(Mutex<Vec<(Vec<u8>, Vec<u8>)>>);

impl Kind for Info {
    kind!(Info, INFO_NULL, ERR_INFO, "info object");
    const LEAKED: Option<&str> = Some("info objects");

    fn predefine() {
        Object::predefine(abi::INFO_ENV, Self::environment());
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().unwrap().clone()))
    }
}

fn check_key(key: &[u8]) -> Result {
    let (len, most) = (key.len(), abi::MAX_INFO_KEY as usize);
    ensure!(
        (1..=most).contains(&len),
        ERR_INFO_KEY,
        "the key has {len} characters, not 1 to {most}"
    );
    Ok(())
}

impl Info {
    /// The object that `handle` names, which may be `MPI_INFO_NULL`.
    pub unsafe fn optional<'a>(handle: Handle) -> Result<Option<&'a Object<Self>>> {
        // SAFETY: the caller's promise.
        (handle != abi::INFO_NULL).then(|| unsafe { Object::get(handle) }).transpose()
    }

    /// What is known without init of how this process was started. A long value is left out.
    pub fn environment() -> Self {
        let mut arguments = std::env::args_os().map(OsStringExt::into_vec);
        let facts = [
            ("command", arguments.next()),
            ("argv", Some(arguments.collect::<Vec<_>>().join(&b' '))),
            ("host", Some(world::processor_name())),
            ("wdir", std::env::current_dir().ok().map(|path| path.into_os_string().into_vec())),
            ("mpi_memory_alloc_kinds", Some(memory::KINDS.into())),
        ];
        let info = Self::default();
        for (key, value) in facts {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                _ = info.set(key.as_bytes(), &value);
            }
        }
        info
    }

    /// Gives it to the program.
    pub fn into_handle(self) -> Handle {
        Ref::new(self).into_handle()
    }

    /// Sets the value of `key`.
    pub fn set(&self, key: &[u8], value: &[u8]) -> Result {
        check_key(key)?;
        let (len, most) = (value.len(), abi::MAX_INFO_VAL as usize);
        ensure!(
            len <= most,
            ERR_INFO_VALUE,
            "the value has {len} characters, and at most {most} fit"
        );
        let mut pairs = self.0.lock().unwrap();
        match pairs.iter_mut().find(|pair| pair.0 == key) {
            Some(pair) => pair.1 = value.to_vec(),
            None => pairs.push((key.to_vec(), value.to_vec())),
        }
        Ok(())
    }

    /// The value of `key`, if it has one.
    pub fn value(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        check_key(key)?;
        Ok(self.0.lock().unwrap().iter().find(|pair| pair.0 == key).map(|pair| pair.1.clone()))
    }

    /// The value of a hint, trimmed and in lower case.
    pub fn hint(&self, key: &str) -> Option<String> {
        let value = self.value(key.as_bytes()).ok()??;
        Some(String::from_utf8_lossy(&value).trim().to_lowercase())
    }

    /// Removes `key`, which must be there.
    pub fn delete(&self, key: &[u8]) -> Result {
        let present = self.value(key)?.is_some();
        ensure!(present, ERR_INFO_NOKEY, "there is no key \"{}\"", key.escape_ascii());
        self.0.lock().unwrap().retain(|pair| pair.0 != key);
        Ok(())
    }

    /// The number of keys.
    pub fn keys(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// The key at `index`.
    pub fn key(&self, index: i32) -> Result<Vec<u8>> {
        let pairs = self.0.lock().unwrap();
        let key = pairs.get(index as usize).map(|pair| pair.0.clone());
        key.ok_or_else(|| error!(ERR_ARG, "there is no key {index} among {}", pairs.len()))
    }
}

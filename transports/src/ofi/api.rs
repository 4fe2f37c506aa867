//! The loaded library, and ownership of what it hands out.

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::ptr::{self, NonNull};

use super::sys::*;
use crate::fabric::{Error, Result};

/// The first release with ABI 1.3.
const OLDEST: u32 = 1 << 16 | 9;
/// The newest API whose structures are those of ABI 1.3. From it on, efa uses its device's RDMA by default.
const NEWEST: u32 = 1 << 16 | 18;

/// libfabric's symbols. It is never unloaded, since providers leave threads and hooks behind.
#[derive(Clone, Copy)]
pub struct Api {
    version: u32,
    getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Pointer) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    pub fn load(path: &Path) -> Result<Self> {
        use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
        // SAFETY: libfabric's initializers ask nothing of us.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }
            .map_err(|error| Error::Failed(format!("cannot load libfabric: {error}")))?
            .into_raw();
        let too_old = || Error::Failed(format!("{} is not libfabric 1.9 or later", path.display()));
        macro_rules! symbol {
            ($name:literal, $version:literal) => {{
                // SAFETY: the library stays loaded, and the symbol's version fixes its signature.
                unsafe {
                    let found = libc::dlvsym(library, $name.as_ptr(), $version.as_ptr());
                    std::mem::transmute_copy(&NonNull::new(found).ok_or_else(too_old)?)
                }
            }};
        }
        let version: extern "C" fn() -> u32 = symbol!(c"fi_version", c"FABRIC_1.0");
        let api = Self {
            version: version(),
            getinfo: symbol!(c"fi_getinfo", c"FABRIC_1.3"),
            dupinfo: symbol!(c"fi_dupinfo", c"FABRIC_1.3"),
            freeinfo: symbol!(c"fi_freeinfo", c"FABRIC_1.3"),
            fabric: symbol!(c"fi_fabric", c"FABRIC_1.1"),
            strerror: symbol!(c"fi_strerror", c"FABRIC_1.0"),
        };
        if api.version < OLDEST { Err(too_old()) } else { Ok(api) }
    }

    /// The library's name and version.
    pub fn name(&self) -> String {
        format!("libfabric {}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// What the providers offer for the hints that `fill` writes, best first.
    pub fn query(&self, fill: impl FnOnce(&mut Info)) -> Offers {
        // SAFETY: a null argument asks for a zeroed structure with all its attributes.
        let mut hints = Offers { api: *self, first: unsafe { (self.dupinfo)(ptr::null()) } };
        fill(&mut hints.iter().next().expect("out of memory"));
        let mut first = ptr::null_mut();
        let version = self.version.min(NEWEST);
        // SAFETY: the hints are the library's own structure. Any failure means that nothing is on offer.
        if unsafe { (self.getinfo)(version, ptr::null(), ptr::null(), 0, hints.first, &mut first) }
            != 0
        {
            first = ptr::null_mut();
        }
        Offers { api: *self, first }
    }

    pub fn open_fabric(&self, info: &mut Info) -> Result<Object<fid_fabric>> {
        // SAFETY: the attributes came from `fi_getinfo`.
        unsafe { self.open("fi_fabric", |out| (self.fabric)(info.fabric, out, ptr::null_mut())) }
    }

    /// Takes ownership of the object that `call` makes.
    ///
    /// # Safety
    /// `T` begins with a `fid`, and `call` stores an open object if it returns 0.
    pub unsafe fn open<T>(
        &self,
        name: &str,
        call: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Object<T>> {
        let mut object = ptr::null_mut();
        self.check(name, call(&mut object))?;
        Ok(Object(object))
    }

    /// Turns the negative result of the call `name` into an error.
    pub fn check(&self, name: &str, result: c_int) -> Result<()> {
        if result < 0 { Err(self.error(name, result)) } else { Ok(()) }
    }

    #[cold]
    pub fn error(&self, name: &str, code: c_int) -> Error {
        // SAFETY: it returns a static string for any code.
        Error::Failed(format!("{name}: {}", unsafe { text((self.strerror)(code.abs())) }))
    }
}

/// A copy of a C string, which is empty for null.
///
/// # Safety
/// `string` is null or terminated.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// A list of `fi_info`.
pub struct Offers {
    api: Api,
    first: *mut fi_info,
}

// SAFETY: the list is plain data that nothing else refers to.
unsafe impl Send for Offers {}

impl Offers {
    pub fn iter(&mut self) -> impl Iterator<Item = Info<'_>> {
        let mut next = self.first;
        std::iter::from_fn(move || {
            // SAFETY: the list is ours, each entry is visited once, and the library fills in all five attributes.
            unsafe {
                let all = next.as_mut()?;
                next = all.next;
                Some(Info {
                    tx: &mut *all.tx_attr,
                    rx: &mut *all.rx_attr,
                    endpoint: &mut *all.ep_attr,
                    domain: &mut *all.domain_attr,
                    fabric: &mut *all.fabric_attr,
                    all,
                })
            }
        })
    }
}

impl Drop for Offers {
    fn drop(&mut self) {
        // SAFETY: the list came from the library, and null is an empty one.
        unsafe { (self.api.freeinfo)(self.first) }
    }
}

/// One `fi_info` with its attributes.
pub struct Info<'a> {
    pub all: &'a mut fi_info,
    pub tx: &'a mut fi_tx_attr,
    pub rx: &'a mut fi_rx_attr,
    pub endpoint: &'a mut fi_ep_attr,
    pub domain: &'a mut fi_domain_attr,
    pub fabric: &'a mut fi_fabric_attr,
}

impl Info<'_> {
    pub fn provider(&self) -> String {
        // SAFETY: the library's strings are terminated.
        unsafe { text(self.fabric.prov_name) }
    }

    pub fn network(&self) -> String {
        // SAFETY: as above.
        unsafe { text(self.fabric.name) }
    }

    pub fn device(&self) -> String {
        // SAFETY: as above.
        unsafe { text(self.domain.name) }
    }

    pub fn ask_for_provider(&mut self, name: &str) {
        // SAFETY: `strndup` reads at most the given length, and `fi_freeinfo` frees the copy.
        self.fabric.prov_name = unsafe { libc::strndup(name.as_ptr().cast(), name.len()) };
    }
}

/// An open libfabric object, closed on drop. Objects must be dropped before those they were made from or bound to.
pub struct Object<T>(*mut T);

// SAFETY: libfabric's objects belong to no thread. Those that workers share allow concurrent calls: the fabric
// always, and a domain with its address vector when opened with `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    pub fn raw(&self) -> *mut T {
        self.0
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    /// `fi_ep_bind` and its kin.
    pub fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    /// `fi_enable` or `fi_mr_enable`.
    pub fn enable(&self) -> c_int {
        // SAFETY: the object is open, and the command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), FI_ENABLE, ptr::null_mut()) }
    }

    /// The descriptor of a queue or wait set that was opened with `FI_WAIT_FD`.
    pub fn wait_fd(&self) -> Option<c_int> {
        let mut fd: c_int = -1;
        // SAFETY: for that kind of wait object, the command stores an `int`.
        let result =
            unsafe { ((*(*self.fid()).ops).control)(self.fid(), FI_GETWAIT, (&raw mut fd).cast()) };
        (result == 0 && fd >= 0).then_some(fd)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and this is its one owner.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}

/// Calls an entry in one of an [`Object`]'s tables, with the object as its first argument.
macro_rules! call {
    ($object:expr, $table:ident . $entry:ident ( $($argument:expr),* $(,)? )) => {{
        let object = $object.raw();
        ((*(*object).$table).$entry)(object.cast(), $($argument),*)
    }};
}
pub(super) use call;

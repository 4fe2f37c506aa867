//! The part of the PMIx client ABI that we use. It is the same from PMIx 2 on.

use std::ffi::{c_char, c_int};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const JOB_SIZE: &str = "pmix.job.size";
pub const COLLECT_DATA: &str = "pmix.collect";

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteObject {
    pub bytes: *const u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: ByteObject,
    _largest: [usize; 3],
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

/// The library's entry points.
pub struct Api {
    pub init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status,
    pub finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> Status,
    pub put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub commit: unsafe extern "C" fn() -> Status,
    pub fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> Status,
    pub get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    pub error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Api {
    /// Loads the library for good.
    pub fn load() -> Result<Self, libloading::Error> {
        use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
        // SAFETY: the library's constructors are harmless, the types are those of `pmix.h`, and
        // it is never unloaded. Its plug-ins may need its symbols to be global.
        unsafe {
            let library = Library::open(Some("libpmix.so.2"), RTLD_LAZY | RTLD_GLOBAL)?;
            let library = std::mem::ManuallyDrop::new(library);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;
    use std::process::Command;

    /// Has the C compiler check our layouts, constants and signatures against `pmix.h`.
    #[test]
    fn agrees_with_the_system_header() {
        let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output();
        let flags = flags.ok().filter(|flags| flags.status.success());
        if !farside_tests::require(flags.is_some(), "libpmix-dev") {
            return;
        }
        let numbers = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("_Alignof(pmix_value_t)", align_of::<Value>()),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
            ("offsetof(pmix_value_t, data)", offset_of!(Value, data)),
            ("offsetof(pmix_byte_object_t, size)", offset_of!(ByteObject, size)),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
            ("PMIX_SUCCESS", SUCCESS as usize),
            ("PMIX_RANK_WILDCARD", RANK_WILDCARD as usize),
            ("PMIX_GLOBAL", GLOBAL.into()),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
            (&format!("__builtin_strcmp(PMIX_JOB_SIZE, {JOB_SIZE:?})"), 0),
            (&format!("__builtin_strcmp(PMIX_COLLECT_DATA, {COLLECT_DATA:?})"), 0),
        ];
        let signatures = "#include <pmix.h>
            int (*init)(pmix_proc_t *, pmix_info_t *, size_t) = PMIx_Init;
            int (*finalize)(const pmix_info_t *, size_t) = PMIx_Finalize;
            int (*abort_job)(int, const char *, pmix_proc_t *, size_t) = PMIx_Abort;
            int (*put)(uint8_t, const char *, pmix_value_t *) = PMIx_Put;
            int (*commit)(void) = PMIx_Commit;
            int (*fence)(const pmix_proc_t *, size_t, const pmix_info_t *, size_t) = PMIx_Fence;
            int (*get)(const pmix_proc_t *, const char *, const pmix_info_t *, size_t,
                       pmix_value_t **) = PMIx_Get;
            const char *(*error_string)(int) = PMIx_Error_string;";
        let flags = String::from_utf8(flags.unwrap().stdout).unwrap();
        let flags: Vec<_> = flags.split_whitespace().chain(["-Werror"]).collect();
        let claims = numbers.map(|(text, value)| format!("({text}) == {value}"));
        farside_tests::assert_in_c(&flags, signatures, claims);
    }
}

//! The values and layouts of the MPICH ABI. `mpi.h` is generated from this file.
#![allow(missing_docs, reason = "the standard defines these names")]

/// An object's name in C. Bits 26 to 29 give its kind, and the top two bits are 3 unless it is
/// predefined.
pub type Handle = i32;

/// The first table index that no predefined handle has.
pub const FIRST_INDEX: usize = 256;
/// The number of table indices.
pub const INDICES: usize = 1 << 26;

/// The handle of the object at `index` of the kind whose null handle is `null`.
#[inline]
pub const fn handle_at(null: Handle, index: usize) -> Handle {
    null | (3 << 30) | index as Handle
}

/// Whether no call made this handle.
#[inline]
pub const fn is_predefined(handle: Handle) -> bool {
    handle >> 30 != -1
}

/// Whether a datatype's handle is one of those that have their [size](size_of_basic) in them.
#[inline(always)]
pub const fn has_size(datatype: Handle) -> bool {
    datatype >> 30 == 1
}

/// Where a table keeps the object of this handle. Predefined ones differ in their low 7 bits, or
/// else in the top one.
#[inline]
pub const fn index_of(handle: Handle) -> usize {
    let bits = handle as u32 as usize;
    if is_predefined(handle) { bits & 0x7f | bits >> 24 & 0x80 } else { bits % INDICES }
}

/// `MPI_Status`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Status {
    bytes_low: u32,
    bytes_high_and_cancelled: u32,
    pub source: i32,
    pub tag: i32,
    pub error: i32,
}

impl Status {
    /// What a null request gives.
    pub const EMPTY: Self = Self::new(ANY_SOURCE, ANY_TAG, 0);
    /// What a receive from `MPI_PROC_NULL` gives.
    pub const NOBODY: Self = Self::new(PROC_NULL, ANY_TAG, 0);

    #[inline]
    pub const fn new(source: i32, tag: i32, bytes: usize) -> Self {
        let (bytes_low, bytes_high_and_cancelled) = (bytes as u32, (bytes >> 32 << 1) as u32);
        Self { bytes_low, bytes_high_and_cancelled, source, tag, error: SUCCESS }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        (self.bytes_high_and_cancelled as usize) >> 1 << 32 | self.bytes_low as usize
    }

    pub fn set_bytes(&mut self, bytes: usize) {
        let cancelled = self.cancelled();
        self.fill(&Self::new(self.source, self.tag, bytes));
        self.set_cancelled(cancelled);
    }

    pub fn cancelled(&self) -> bool {
        self.bytes_high_and_cancelled & 1 != 0
    }

    pub fn set_cancelled(&mut self, cancelled: bool) {
        self.bytes_high_and_cancelled = self.bytes_high_and_cancelled & !1 | u32::from(cancelled);
    }

    /// Takes all but the error field, which only calls that complete several requests may set.
    #[inline]
    pub fn fill(&mut self, from: &Self) {
        *self = Self { error: self.error, ..*from };
    }
}

/// `MPI_IN_PLACE`, as an address.
pub const IN_PLACE: usize = usize::MAX;
/// `MPI_BUFFER_AUTOMATIC`, as an address.
pub const BUFFER_AUTOMATIC: usize = usize::MAX - 1;
/// `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE`, as an address.
pub const STATUS_IGNORE: usize = 1;
/// The request of an operation that was complete when it started.
pub const REQUEST_SENT: Handle = 0x6c00_0001;

macro_rules! constants {
    ($($c_type:literal: $($name:ident = $value:expr),+;)+) => {
        $($(pub const $name: i32 = $value;)+)+
        /// The C type, the name without `MPI_`, and the value of each plain constant.
        const CONSTANTS: &[(&str, &str, i32)] = &[$($(($c_type, stringify!($name), $name),)+)+];
    };
}

constants! {
    "MPI_Comm": COMM_NULL = 0x0400_0000, COMM_WORLD = 0x4400_0000, COMM_SELF = 0x4400_0001;
    "MPI_Group": GROUP_NULL = 0x0800_0000, GROUP_EMPTY = 0x4800_0000;
    "MPI_Datatype": DATATYPE_NULL = 0x0c00_0000,
        LONG_LONG = LONG_LONG_INT, C_FLOAT_COMPLEX = C_COMPLEX;
    "MPI_Errhandler": ERRHANDLER_NULL = 0x1400_0000, ERRORS_ARE_FATAL = 0x5400_0000,
        ERRORS_RETURN = 0x5400_0001, ERRORS_ABORT = 0x5400_0003;
    "MPI_Op": OP_NULL = 0x1800_0000;
    "MPI_Info": INFO_NULL = 0x1c00_0000, INFO_ENV = 0x5c00_0001;
    "MPI_Win": WIN_NULL = 0x2000_0000;
    "MPI_Request": REQUEST_NULL = 0x2c00_0000;
    "MPI_Message": MESSAGE_NULL = 0x2c00_0000, MESSAGE_NO_PROC = 0x6c00_0000;
    "MPI_Session": SESSION_NULL = 0x3800_0000;
    "int": VERSION = 4, SUBVERSION = 1, UNDEFINED = -32766,
        PROC_NULL = -1, ANY_SOURCE = -2, ROOT = -3, ANY_TAG = -1, BSEND_OVERHEAD = 96,
        IDENT = 0, CONGRUENT = 1, SIMILAR = 2, UNEQUAL = 3, GRAPH = 1, CART = 2, DIST_GRAPH = 3,
        THREAD_SINGLE = 0, THREAD_FUNNELED = 1, THREAD_SERIALIZED = 2, THREAD_MULTIPLE = 3,
        COMM_TYPE_SHARED = 1, COMM_TYPE_HW_GUIDED = 2, COMM_TYPE_HW_UNGUIDED = 3,
        COMM_TYPE_RESOURCE_GUIDED = 4,
        KEYVAL_INVALID = 0x2400_0000, TAG_UB = 0x6440_0001, HOST = 0x6440_0003, IO = 0x6440_0005,
        WTIME_IS_GLOBAL = 0x6440_0007, UNIVERSE_SIZE = 0x6440_0009, LASTUSEDCODE = 0x6440_000b,
        APPNUM = 0x6440_000d, WIN_BASE = 0x6600_0001, WIN_SIZE = 0x6600_0003,
        WIN_DISP_UNIT = 0x6600_0005, WIN_CREATE_FLAVOR = 0x6600_0007, WIN_MODEL = 0x6600_0009,
        WIN_FLAVOR_CREATE = 1, WIN_FLAVOR_ALLOCATE = 2, WIN_FLAVOR_DYNAMIC = 3,
        WIN_FLAVOR_SHARED = 4, WIN_SEPARATE = 1, WIN_UNIFIED = 2,
        LOCK_EXCLUSIVE = 234, LOCK_SHARED = 235, MODE_NOCHECK = 1024, MODE_NOSTORE = 2048,
        MODE_NOPUT = 4096, MODE_NOPRECEDE = 8192, MODE_NOSUCCEED = 16384,
        MAX_PROCESSOR_NAME = 128, MAX_LIBRARY_VERSION_STRING = 8192, MAX_ERROR_STRING = 512,
        MAX_PORT_NAME = 256, MAX_OBJECT_NAME = 128, MAX_STRINGTAG_LEN = 256,
        MAX_PSET_NAME_LEN = 256, MAX_INFO_KEY = 255, MAX_INFO_VAL = 1024, MAX_DATAREP_STRING = 128,
        TYPECLASS_REAL = 1, TYPECLASS_INTEGER = 2, TYPECLASS_COMPLEX = 3,
        ORDER_C = 56, ORDER_FORTRAN = 57, DISTRIBUTE_BLOCK = 121, DISTRIBUTE_CYCLIC = 122,
        DISTRIBUTE_NONE = 123, DISTRIBUTE_DFLT_DARG = -49767,
        COMBINER_NAMED = 1, COMBINER_DUP = 2, COMBINER_CONTIGUOUS = 3, COMBINER_VECTOR = 4,
        COMBINER_HVECTOR_INTEGER = 5, COMBINER_HVECTOR = 6, COMBINER_INDEXED = 7,
        COMBINER_HINDEXED_INTEGER = 8, COMBINER_HINDEXED = 9, COMBINER_INDEXED_BLOCK = 10,
        COMBINER_STRUCT_INTEGER = 11, COMBINER_STRUCT = 12, COMBINER_SUBARRAY = 13,
        COMBINER_DARRAY = 14, COMBINER_F90_REAL = 15, COMBINER_F90_COMPLEX = 16,
        COMBINER_F90_INTEGER = 17, COMBINER_RESIZED = 18, COMBINER_HINDEXED_BLOCK = 19,
        COMBINER_VALUE_INDEX = 20, F_STATUS_SIZE = 5, F_SOURCE = 2, F_TAG = 3, F_ERROR = 4,
        MODE_CREATE = 1, MODE_RDONLY = 2, MODE_WRONLY = 4, MODE_RDWR = 8, MODE_DELETE_ON_CLOSE = 16,
        MODE_UNIQUE_OPEN = 32, MODE_EXCL = 64, MODE_APPEND = 128, MODE_SEQUENTIAL = 256,
        SEEK_SET = 600, SEEK_CUR = 602, SEEK_END = 604, DISPLACEMENT_CURRENT = -54_278_278,
        ERR_LASTCODE = 0x3fff_ffff;
    "int": T_VERBOSITY_USER_BASIC = 221, T_VERBOSITY_USER_DETAIL = 222, T_VERBOSITY_USER_ALL = 223,
        T_VERBOSITY_TUNER_BASIC = 224, T_VERBOSITY_TUNER_DETAIL = 225, T_VERBOSITY_TUNER_ALL = 226,
        T_VERBOSITY_MPIDEV_BASIC = 227, T_VERBOSITY_MPIDEV_DETAIL = 228,
        T_VERBOSITY_MPIDEV_ALL = 229,
        T_BIND_NO_OBJECT = 9700, T_BIND_MPI_COMM = 9701, T_BIND_MPI_DATATYPE = 9702,
        T_BIND_MPI_ERRHANDLER = 9703, T_BIND_MPI_FILE = 9704, T_BIND_MPI_GROUP = 9705,
        T_BIND_MPI_OP = 9706, T_BIND_MPI_REQUEST = 9707, T_BIND_MPI_WIN = 9708,
        T_BIND_MPI_MESSAGE = 9709, T_BIND_MPI_INFO = 9710, T_BIND_MPI_SESSION = 9711,
        T_SCOPE_CONSTANT = 60438, T_SCOPE_READONLY = 60439, T_SCOPE_LOCAL = 60440,
        T_SCOPE_GROUP = 60441, T_SCOPE_GROUP_EQ = 60442, T_SCOPE_ALL = 60443,
        T_SCOPE_ALL_EQ = 60444,
        T_PVAR_CLASS_STATE = 240, T_PVAR_CLASS_LEVEL = 241, T_PVAR_CLASS_SIZE = 242,
        T_PVAR_CLASS_PERCENTAGE = 243, T_PVAR_CLASS_HIGHWATERMARK = 244,
        T_PVAR_CLASS_LOWWATERMARK = 245, T_PVAR_CLASS_COUNTER = 246, T_PVAR_CLASS_AGGREGATE = 247,
        T_PVAR_CLASS_TIMER = 248, T_PVAR_CLASS_GENERIC = 249;
}

macro_rules! described {
    ($(#[$doc:meta])* $table:ident: $type:ty = $($name:ident $value:literal $more:expr),+ $(,)?) => {
        $(pub const $name: i32 = $value as u32 as i32;)+
        $(#[$doc])*
        pub const $table: &[(&str, i32, $type)] = &[$((stringify!($name), $name, $more),)+];
    };
}

described! {
    /// The name, value and meaning of each error class.
    CLASSES: &str =
    SUCCESS 0 "no error", ERR_BUFFER 1 "invalid buffer", ERR_COUNT 2 "invalid count",
    ERR_TYPE 3 "invalid datatype", ERR_TAG 4 "invalid tag", ERR_COMM 5 "invalid communicator",
    ERR_RANK 6 "invalid rank", ERR_ROOT 7 "invalid root", ERR_GROUP 8 "invalid group",
    ERR_OP 9 "invalid operation", ERR_TOPOLOGY 10 "invalid topology",
    ERR_DIMS 11 "invalid dimensions", ERR_ARG 12 "invalid argument", ERR_UNKNOWN 13 "unknown error",
    ERR_TRUNCATE 14 "message truncated", ERR_OTHER 15 "other error", ERR_INTERN 16 "internal error",
    ERR_IN_STATUS 17 "the error is in a status", ERR_PENDING 18 "request still pending",
    ERR_REQUEST 19 "invalid request", ERR_ACCESS 20 "access denied",
    ERR_AMODE 21 "invalid file mode", ERR_BAD_FILE 22 "invalid file name",
    ERR_CONVERSION 23 "data conversion failed", ERR_DUP_DATAREP 24 "representation already defined",
    ERR_FILE_EXISTS 25 "file exists", ERR_FILE_IN_USE 26 "file in use", ERR_FILE 27 "invalid file",
    ERR_INFO 28 "invalid info object", ERR_INFO_KEY 29 "invalid info key",
    ERR_INFO_VALUE 30 "invalid info value", ERR_INFO_NOKEY 31 "no such info key",
    ERR_IO 32 "input or output failed", ERR_NAME 33 "unknown service name",
    ERR_NO_MEM 34 "out of memory", ERR_NOT_SAME 35 "ranks disagree on a collective call",
    ERR_NO_SPACE 36 "no space left", ERR_NO_SUCH_FILE 37 "no such file", ERR_PORT 38 "invalid port",
    ERR_QUOTA 39 "quota exceeded", ERR_READ_ONLY 40 "read-only file",
    ERR_SERVICE 41 "invalid service", ERR_SPAWN 42 "cannot spawn",
    ERR_UNSUPPORTED_DATAREP 43 "unsupported data representation",
    ERR_UNSUPPORTED_OPERATION 44 "unsupported operation", ERR_WIN 45 "invalid window",
    ERR_BASE 46 "invalid base address", ERR_LOCKTYPE 47 "invalid lock type",
    ERR_KEYVAL 48 "invalid attribute key", ERR_RMA_CONFLICT 49 "conflicting accesses to a window",
    ERR_RMA_SYNC 50 "call outside its epoch", ERR_SIZE 51 "invalid size",
    ERR_DISP 52 "invalid displacement", ERR_ASSERT 53 "invalid assertion",
    ERR_RMA_RANGE 55 "access outside the window", ERR_RMA_ATTACH 56 "cannot attach memory",
    ERR_RMA_SHARED 57 "cannot share memory", ERR_RMA_FLAVOR 58 "wrong flavor of window",
    T_ERR_MEMORY 59 "out of memory", T_ERR_NOT_INITIALIZED 60 "tool interface not initialized",
    T_ERR_CANNOT_INIT 61 "cannot initialize the tool interface",
    T_ERR_INVALID_INDEX 62 "invalid index", T_ERR_INVALID_ITEM 63 "invalid item",
    T_ERR_INVALID_HANDLE 64 "invalid handle", T_ERR_OUT_OF_HANDLES 65 "out of handles",
    T_ERR_OUT_OF_SESSIONS 66 "out of sessions", T_ERR_INVALID_SESSION 67 "invalid tool session",
    T_ERR_CVAR_SET_NOT_NOW 68 "variable cannot be set now",
    T_ERR_CVAR_SET_NEVER 69 "variable can never be set",
    T_ERR_PVAR_NO_STARTSTOP 70 "variable cannot be started or stopped",
    T_ERR_PVAR_NO_WRITE 71 "variable cannot be written",
    T_ERR_PVAR_NO_ATOMIC 72 "variable cannot be read and reset at once",
    T_ERR_INVALID_NAME 73 "invalid name", T_ERR_INVALID 74 "invalid use of the tool interface",
    ERR_SESSION 75 "invalid session", ERR_PROC_ABORTED 76 "a process has aborted",
    ERR_VALUE_TOO_LARGE 77 "value too large", T_ERR_NOT_SUPPORTED 78 "not supported",
    T_ERR_NOT_ACCESSIBLE 79 "not accessible", ERR_ERRHANDLER 80 "invalid error handler",
}

described! {
    /// The name and handle of each predefined operation, and whether only windows take it.
    OPERATIONS: bool =
    MAX 0x5800_0001 false, MIN 0x5800_0002 false, SUM 0x5800_0003 false, PROD 0x5800_0004 false,
    LAND 0x5800_0005 false, BAND 0x5800_0006 false, LOR 0x5800_0007 false, BOR 0x5800_0008 false,
    LXOR 0x5800_0009 false, BXOR 0x5800_000a false, MINLOC 0x5800_000b false,
    MAXLOC 0x5800_000c false, REPLACE 0x5800_000d true, NO_OP 0x5800_000e true,
}

/// What a predefined datatype holds. All but a pair have their size in bits 8 to 15 of the handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// No operation applies.
    Opaque,
    Byte,
    Signed,
    Unsigned,
    Logical,
    /// An IEEE binary format.
    Real,
    Complex,
    /// The upper half of an IEEE binary32.
    BrainFloat,
    /// C's `long double`.
    Extended,
    ExtendedComplex,
    /// A value and an index, of these datatypes.
    Pair(Handle, Handle),
}

use Element::*;

described! {
    /// The name, handle and content of each predefined datatype.
    DATATYPES: Element =
    CHAR 0x4c00_0101 if std::ffi::c_char::MIN == 0 { Unsigned } else { Signed },
    SIGNED_CHAR 0x4c00_0118 Signed, UNSIGNED_CHAR 0x4c00_0102 Unsigned, BYTE 0x4c00_010d Byte,
    WCHAR 0x4c00_040e Opaque, SHORT 0x4c00_0203 Signed, UNSIGNED_SHORT 0x4c00_0204 Unsigned,
    INT 0x4c00_0405 Signed, UNSIGNED 0x4c00_0406 Unsigned, LONG 0x4c00_0807 Signed,
    UNSIGNED_LONG 0x4c00_0808 Unsigned, LONG_LONG_INT 0x4c00_0809 Signed,
    UNSIGNED_LONG_LONG 0x4c00_0819 Unsigned, FLOAT 0x4c00_040a Real, DOUBLE 0x4c00_080b Real,
    LONG_DOUBLE 0x4c00_100c Extended, PACKED 0x4c00_010f Opaque,
    LB 0x4c00_0010 Opaque, UB 0x4c00_0011 Opaque,
    INT8_T 0x4c00_0137 Signed, INT16_T 0x4c00_0238 Signed, INT32_T 0x4c00_0439 Signed,
    INT64_T 0x4c00_083a Signed, UINT8_T 0x4c00_013b Unsigned, UINT16_T 0x4c00_023c Unsigned,
    UINT32_T 0x4c00_043d Unsigned, UINT64_T 0x4c00_083e Unsigned,
    C_BOOL 0x4c00_013f Logical, C_COMPLEX 0x4c00_0840 Complex,
    C_DOUBLE_COMPLEX 0x4c00_1041 Complex, C_LONG_DOUBLE_COMPLEX 0x4c00_2042 ExtendedComplex,
    AINT 0x4c00_0843 Signed, OFFSET 0x4c00_0844 Signed, COUNT 0x4c00_0845 Signed,
    CXX_BOOL 0x4c00_0133 Logical, CXX_FLOAT_COMPLEX 0x4c00_0834 Complex,
    CXX_DOUBLE_COMPLEX 0x4c00_1035 Complex, CXX_LONG_DOUBLE_COMPLEX 0x4c00_2036 ExtendedComplex,
    CHARACTER 0x4c00_011a Opaque, INTEGER 0x4c00_041b Signed, REAL 0x4c00_041c Real,
    LOGICAL 0x4c00_041d Logical, COMPLEX 0x4c00_081e Complex, DOUBLE_PRECISION 0x4c00_081f Real,
    DOUBLE_COMPLEX 0x4c00_1022 Complex, REAL4 0x4c00_0427 Real, REAL8 0x4c00_0829 Real,
    REAL16 0x4c00_102b Real, COMPLEX8 0x4c00_0828 Complex, COMPLEX16 0x4c00_102a Complex,
    COMPLEX32 0x4c00_202c Complex, INTEGER1 0x4c00_012d Signed, INTEGER2 0x4c00_022f Signed,
    INTEGER4 0x4c00_0430 Signed, INTEGER8 0x4c00_0831 Signed, INTEGER16 0x4c00_1032 Signed,
    LOGICAL1 0x4c00_0147 Logical, LOGICAL2 0x4c00_0248 Logical, LOGICAL4 0x4c00_0449 Logical,
    LOGICAL8 0x4c00_084a Logical, LOGICAL16 0x4c00_104b Logical, REAL2 0x4c00_0226 Real,
    COMPLEX4 0x4c00_042e Complex, X_C_FLOAT16 0x4c00_0246 Real, X_BFLOAT16 0x4c00_024c BrainFloat,
    FLOAT_INT 0x8c00_0000_u32 Pair(FLOAT, INT), DOUBLE_INT 0x8c00_0001_u32 Pair(DOUBLE, INT),
    LONG_INT 0x8c00_0002_u32 Pair(LONG, INT), SHORT_INT 0x8c00_0003_u32 Pair(SHORT, INT),
    LONG_DOUBLE_INT 0x8c00_0004_u32 Pair(LONG_DOUBLE, INT), _2INT 0x4c00_0816 Pair(INT, INT),
    _2INTEGER 0x4c00_0820 Pair(INTEGER, INTEGER), _2REAL 0x4c00_0821 Pair(REAL, REAL),
    _2DOUBLE_PRECISION 0x4c00_1023 Pair(DOUBLE_PRECISION, DOUBLE_PRECISION),
}

/// The name in C, the C type and the value of every constant that has a plain value.
pub fn constants() -> impl Iterator<Item = (String, &'static str, i32)> {
    let plain = CONSTANTS.iter().map(|&(c_type, name, value)| (name, c_type, value));
    let classes = CLASSES.iter().map(|entry| (entry.0, "int", entry.1));
    let operations = OPERATIONS.iter().map(|entry| (entry.0, "MPI_Op", entry.1));
    let datatypes = DATATYPES.iter().map(|entry| (entry.0, "MPI_Datatype", entry.1));
    let all = plain.chain(classes).chain(operations).chain(datatypes);
    all.map(|(name, c_type, value)| (c_name(name), c_type, value))
}

/// What C calls the constant that has this name here.
pub fn c_name(name: &str) -> String {
    format!("MPI{}{}", if name.starts_with("X_") { "" } else { "_" }, name.trim_start_matches('_'))
}

/// The size of a predefined datatype that is not a pair.
#[inline]
pub const fn size_of_basic(handle: Handle) -> usize {
    (handle >> 8 & 0xff) as usize
}

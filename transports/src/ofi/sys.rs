//! The part of libfabric's ABI 1.3 that Farside uses, under libfabric's own names.
//!
//! Only a handful of calls are symbols. The rest are inline functions in the headers, which go through an object's
//! table of operations. A table is declared as far as its last entry in use, and an entry that is not in use is a
//! plain word. The test below holds every offset, size and constant against the system's headers.

#![allow(non_camel_case_types, dead_code)]

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        fn constant_claims() -> Vec<String> {
            vec![$($(format!("{} == {}ull", stringify!($name), $name)),*),*]
        }
    };
}

/// Declares C structures. One marked `whole` is ours to allocate or index, so its size matters too.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }
        )*

        #[cfg(test)]
        fn layout_claims() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let name = stringify!($name);
                if stringify!($extent) == "whole" {
                    claims.push(format!("sizeof(struct {name}) == {}", size_of::<$name>()));
                }
                $(claims.push(format!(
                    "offsetof(struct {name}, {0}) == {1} && sizeof(((struct {name} *)0)->{0}) == {2}",
                    stringify!($field).trim_start_matches("r#"),
                    std::mem::offset_of!($name, $field),
                    size_of::<$type>(),
                ));)*
            )*
            claims
        }
    };
}

constants! {
    u64 {
        FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_ATOMIC = 1 << 4, FI_READ = 1 << 8, FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10, FI_SEND = 1 << 11, FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13,
        FI_COMPLETION = 1 << 24, FI_INJECT_COMPLETE = 1 << 26, FI_DELIVERY_COMPLETE = 1 << 28,
        FI_NAMED_RX_CTX = 1 << 58, FI_CONTEXT = 1 << 59, FI_CONTEXT2 = 1 << 52,
        FI_FETCH_ATOMIC = 1 << 58, FI_COMPARE_ATOMIC = 1 << 59, FI_ADDR_UNSPEC = u64::MAX
    }
    u32 { FI_SOCKADDR_IN6 = 3 }
    c_int {
        FI_MR_LOCAL = 1 << 2, FI_MR_RAW = 1 << 3, FI_MR_VIRT_ADDR = 1 << 4, FI_MR_ALLOCATED = 1 << 5,
        FI_MR_PROV_KEY = 1 << 6, FI_MR_MMU_NOTIFY = 1 << 7, FI_MR_RMA_EVENT = 1 << 8, FI_MR_ENDPOINT = 1 << 9,
        FI_EP_RDM = 3, FI_AV_TABLE = 2, FI_THREAD_SAFE = 1, FI_THREAD_DOMAIN = 3, FI_RM_ENABLED = 2,
        FI_WAIT_NONE = 0, FI_WAIT_SET = 2, FI_WAIT_FD = 3, FI_CQ_FORMAT_MSG = 2, FI_GETWAIT = 5, FI_ENABLE = 6,
        FI_UINT32 = 5, FI_UINT64 = 7,
        FI_SUM = 2, FI_BOR = 6, FI_BAND = 7, FI_BXOR = 9, FI_ATOMIC_WRITE = 11, FI_CSWAP = 12,
        FI_EAGAIN = libc::EAGAIN, FI_ETIMEDOUT = libc::ETIMEDOUT, FI_EAVAIL = 259
    }
}

type Unused = usize;
pub type Pointer = *mut c_void;

structures! {
    whole fi_context2 { internal: [Pointer; 8] }
    start fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize, dest_addrlen: usize,
        src_addr: Pointer, dest_addr: Pointer, handle: Pointer, tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr, domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr
    }
    start fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize, size: usize,
        iov_limit: usize
    }
    start fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, total_buffered_recv: usize, size: usize
    }
    start fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize, msg_prefix_size: usize,
        max_order_raw_size: usize, max_order_war_size: usize, max_order_waw_size: usize, mem_tag_format: u64,
        tx_ctx_cnt: usize, rx_ctx_cnt: usize
    }
    start fi_domain_attr {
        domain: Pointer, name: *mut c_char, threading: c_int, control_progress: c_int, data_progress: c_int,
        resource_mgmt: c_int, av_type: c_int, mr_mode: c_int, mr_key_size: usize, cq_data_size: usize, cq_cnt: usize,
        ep_cnt: usize, tx_ctx_cnt: usize, rx_ctx_cnt: usize, max_ep_tx_ctx: usize, max_ep_rx_ctx: usize
    }
    start fi_fabric_attr { fabric: Pointer, name: *mut c_char, prov_name: *mut c_char }

    whole fid { fclass: usize, context: Pointer, ops: *const fi_ops }
    start fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Pointer) -> c_int
    }

    start fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    start fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Pointer) -> c_int,
        passive_ep: Unused, eq_open: Unused,
        wait_open: unsafe extern "C" fn(*mut fid_fabric, *mut fi_wait_attr, *mut *mut fid_wait) -> c_int,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int
    }

    start fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    start fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Pointer) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Pointer) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Pointer) -> c_int,
        scalable_ep: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Pointer) -> c_int,
        cntr_open: Unused, poll_open: Unused, stx_ctx: Unused, srx_ctx: Unused,
        query_atomic: Option<unsafe extern "C" fn(*mut fid_domain, c_int, c_int, *mut fi_atomic_attr, u64) -> c_int>
    }
    whole fi_atomic_attr { count: usize, size: usize }

    start fid_mr { fid: fid, mem_desc: Pointer, key: u64 }
    start fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, Pointer, usize, u64, u64, u64, u64, *mut *mut fid_mr, Pointer) -> c_int
    }

    start fid_av { fid: fid, ops: *const fi_ops_av }
    whole fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: *const c_char, map_addr: Pointer,
        flags: u64
    }
    start fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, Pointer) -> c_int
    }

    start fid_wait { fid: fid, ops: *const fi_ops_wait }
    whole fi_wait_attr { wait_obj: c_int, flags: u64 }
    start fi_ops_wait { size: usize, wait: unsafe extern "C" fn(*mut fid_wait, c_int) -> c_int }

    start fid_cq { fid: fid, ops: *const fi_ops_cq }
    whole fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int, wait_cond: c_int,
        wait_set: *mut fid_wait
    }
    whole fi_cq_msg_entry { op_context: Pointer, flags: u64, len: usize }
    start fi_cq_err_entry {
        op_context: Pointer, flags: u64, len: usize, buf: Pointer, data: u64, tag: u64, olen: usize, err: c_int,
        prov_errno: c_int, err_data: Pointer, err_data_size: usize
    }
    start fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: Unused, sreadfrom: Unused, signal: Unused,
        strerror: unsafe extern "C" fn(*mut fid_cq, c_int, Pointer, *mut c_char, usize) -> *const c_char
    }

    start fid_ep {
        fid: fid, ops: *const fi_ops_ep, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma,
        tagged: Unused, atomic: *const fi_ops_atomic
    }
    start fi_ops_ep {
        size: usize, cancel: Unused, getopt: Unused, setopt: Unused,
        tx_ctx: unsafe extern "C" fn(*mut fid_ep, c_int, *mut fi_tx_attr, *mut *mut fid_ep, Pointer) -> c_int,
        rx_ctx: unsafe extern "C" fn(*mut fid_ep, c_int, *mut fi_rx_attr, *mut *mut fid_ep, Pointer) -> c_int
    }
    start fi_ops_cm {
        size: usize, setname: Unused, getname: unsafe extern "C" fn(*mut fid, Pointer, *mut usize) -> c_int
    }

    whole fi_msg {
        msg_iov: *const iovec, desc: *mut Pointer, iov_count: usize, addr: u64, context: Pointer, data: u64
    }
    start fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, Pointer, usize, Pointer, u64, Pointer) -> isize,
        recvv: Unused, recvmsg: Unused, send: Unused, sendv: Unused,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize
    }

    whole fi_rma_iov { addr: u64, len: usize, key: u64 }
    whole fi_msg_rma {
        msg_iov: *const iovec, desc: *mut Pointer, iov_count: usize, addr: u64, rma_iov: *const fi_rma_iov,
        rma_iov_count: usize, context: Pointer, data: u64
    }
    start fi_ops_rma {
        size: usize, read: Unused, readv: Unused,
        readmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        write: Unused, writev: Unused,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize
    }

    whole fi_ioc { addr: Pointer, count: usize }
    whole fi_rma_ioc { addr: u64, count: usize, key: u64 }
    whole fi_msg_atomic {
        msg_iov: *const fi_ioc, desc: *mut Pointer, iov_count: usize, addr: u64, rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize, datatype: c_int, op: c_int, context: Pointer, data: u64
    }
    start fi_ops_atomic {
        size: usize, write: Unused, writev: Unused, writemsg: Unused, inject: Unused, readwrite: Unused,
        readwritev: Unused,
        readwritemsg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_atomic, *const fi_ioc, *mut Pointer, usize, u64,
        ) -> isize,
        compwrite: Unused, compwritev: Unused,
        compwritemsg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_atomic, *const fi_ioc, *mut Pointer, usize, *const fi_ioc, *mut Pointer, usize,
            u64,
        ) -> isize
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn layouts_and_constants_match_the_system_headers() {
        if !farside_tests::require(
            std::path::Path::new("/usr/include/rdma/fabric.h").exists(),
            "libfabric-dev",
        ) {
            return;
        }
        let headers =
            ["fabric", "fi_atomic", "fi_cm", "fi_domain", "fi_endpoint", "fi_eq", "fi_rma"];
        let headers = headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
        let claims = [super::constant_claims(), super::layout_claims()].concat();
        farside_tests::assert_in_c(&[], &headers, claims);
    }
}

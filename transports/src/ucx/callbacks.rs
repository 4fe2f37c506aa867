//! What UCX calls back, and the records that those calls reach.
//!
//! UCX may call back from any call on the worker, not only from `ucp_worker_progress`. So callbacks only write to
//! a [`Mail`] box, which `progress` empties. Messages alone go straight to the caller's [`Events`] when they can.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;

use super::sys::*;
use crate::fabric::{Endpoint, Events, Token};

/// What callbacks leave for `progress`.
#[derive(Default)]
pub struct Mail {
    /// Set while `ucp_worker_progress` runs.
    pub events: Cell<Option<NonNull<dyn Events>>>,
    pub messages: RefCell<Vec<Vec<u8>>>,
    pub finished: RefCell<Vec<(NonNull<Operation>, ucs_status_t)>>,
    pub broken: RefCell<Vec<(ucp_ep_h, ucs_status_t)>>,
}

/// Everything that must stay in place while UCX works on a request. It is reused with its buffer.
pub struct Operation {
    ucp: &'static Ucp,
    mail: NonNull<Mail>,
    pub call: &'static str,
    pub endpoint: Endpoint,
    pub token: Option<Token>,
    pub copy: Vec<u8>,
    pub parts: [ucp_dt_iov_t; 2],
    /// Little-endian, so that a 4-byte atomic uses the low halves.
    pub operand: u64,
    pub fetched: u64,
}

impl Operation {
    /// A record that lives until it is turned back into a `Box`.
    pub fn leak(ucp: &'static Ucp, mail: NonNull<Mail>) -> NonNull<Self> {
        let (call, token, copy, parts, operand, fetched) = Default::default();
        let endpoint = Endpoint(0);
        Box::leak(Box::new(Self {
            ucp,
            mail,
            call,
            endpoint,
            token,
            copy,
            parts,
            operand,
            fetched,
        }))
        .into()
    }
}

const _: () = assert!(cfg!(target_endian = "little"));

/// The status in what a nonblocking call returned, unless that is a request.
pub fn status_of(returned: ucs_status_ptr_t) -> Option<ucs_status_t> {
    (isize::from(UCS_ERR_LAST)..=0)
        .contains(&(returned as isize))
        .then_some(returned as isize as ucs_status_t)
}

pub unsafe extern "C" fn on_message(
    mail: *mut c_void,
    _header: *const c_void,
    _header_len: usize,
    data: *mut c_void,
    len: usize,
    param: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: `mail` was registered with the handler. Without a rendezvous, which we never ask for, `data` holds
    // `len` bytes. `events` is borrowed by the `progress` further up this stack, which is not using it.
    unsafe {
        if len == 0 || (*param).recv_attr & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 {
            return UCS_OK;
        }
        let (mail, bytes) = (&*mail.cast::<Mail>(), slice::from_raw_parts(data.cast::<u8>(), len));
        match mail.events.get() {
            Some(mut events) => events.as_mut().message(bytes),
            None => mail.messages.borrow_mut().push(bytes.to_vec()),
        }
    }
    UCS_OK
}

pub unsafe extern "C" fn on_finished(
    request: *mut c_void,
    status: ucs_status_t,
    operation: *mut c_void,
) {
    // SAFETY: the worker passed this operation, which lives until `progress` has seen it, as does its mail box.
    unsafe {
        let operation = NonNull::new_unchecked(operation.cast::<Operation>());
        operation.as_ref().ucp.ucp_request_free(request);
        operation.as_ref().mail.as_ref().finished.borrow_mut().push((operation, status));
    }
}

pub unsafe extern "C" fn on_broken(mail: *mut c_void, endpoint: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: `mail` was registered with the endpoint, and outlives the worker.
    unsafe { &*mail.cast::<Mail>() }.broken.borrow_mut().push((endpoint, status));
}

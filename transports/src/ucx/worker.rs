//! One UCP worker. Each operation is one nonblocking call, whose end comes back as [`Mail`].

use std::ffi::c_void;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::{mem, slice};

use super::Context;
use super::callbacks::{Mail, Operation, on_broken, on_finished, on_message, status_of};
use super::sys::*;
use crate::fabric::{
    Atomic, AtomicOp, Endpoint, Error, Events, Local, Region, Remote, RemoteRegion, Result, Token,
    Worker,
};

const MESSAGE_ID: u32 = 0;
/// Up to this length, UCX is faster if it copies a message than if it sends it from where it lies.
const SHORT_MESSAGE: usize = 2048;

pub(super) struct UcxWorker {
    ucp: &'static Ucp,
    context: ucp_context_h,
    error_mode: ucp_err_handling_mode_t,
    handle: ucp_worker_h,
    fd: RawFd,
    address: Vec<u8>,
    mail: NonNull<Mail>,
    spare: Vec<NonNull<Operation>>,
    endpoints: Vec<ucp_ep_h>,
    /// Null where a region has been released.
    regions: Vec<ucp_mem_h>,
    /// Each key with the address at which its region starts.
    imported: Vec<(ucp_rkey_h, u64)>,
    closing: Vec<ucs_status_ptr_t>,
}

// SAFETY: the worker is in serialized mode, and all that the pointers reach is used only through it.
unsafe impl Send for UcxWorker {}

impl UcxWorker {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let ucp = context.ucp;
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the context is open, and the pointers are valid.
        ucp.check("ucp_worker_create", unsafe {
            ucp.ucp_worker_create(context.handle, &params, &mut handle)
        })?;
        let mut worker = Self {
            ucp,
            context: context.handle,
            error_mode: context.error_mode,
            handle,
            fd: -1,
            address: Vec::new(),
            mail: Box::leak(Box::<Mail>::default()).into(),
            spare: Vec::new(),
            endpoints: Vec::new(),
            regions: Vec::new(),
            imported: Vec::new(),
            closing: Vec::new(),
        };
        let handler = ucp_am_handler_param_t {
            field_mask: (UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG)
                .into(),
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: worker.mail.as_ptr().cast(),
        };
        let mut attributes = ucp_worker_attr_t {
            field_mask: (UCP_WORKER_ATTR_FIELD_THREAD_MODE | UCP_WORKER_ATTR_FIELD_ADDRESS).into(),
            ..Default::default()
        };
        // SAFETY: the worker is open, and the address is copied before it is released.
        unsafe {
            ucp.check(
                "ucp_worker_set_am_recv_handler",
                ucp.ucp_worker_set_am_recv_handler(handle, &handler),
            )?;
            ucp.check("ucp_worker_get_efd", ucp.ucp_worker_get_efd(handle, &mut worker.fd))?;
            ucp.check("ucp_worker_query", ucp.ucp_worker_query(handle, &mut attributes))?;
            worker.address =
                slice::from_raw_parts(attributes.address.cast(), attributes.address_length)
                    .to_vec();
            ucp.ucp_worker_release_address(handle, attributes.address);
        }
        if attributes.thread_mode == UCS_THREAD_MODE_SINGLE {
            return Err(Error::Failed(
                "UCX gave a worker that only one thread may ever use".into(),
            ));
        }
        Ok(worker)
    }

    fn mail(&self) -> &Mail {
        // SAFETY: the box lives as long as the worker, and is only ever borrowed shared.
        unsafe { self.mail.as_ref() }
    }

    /// Makes one nonblocking call, whose parameters already name the callback and the operation's record.
    fn start(
        &mut self,
        call: &'static str,
        endpoint: Endpoint,
        token: Option<Token>,
        issue: impl FnOnce(&Ucp, ucp_ep_h, &mut Operation, &mut ucp_request_param_t) -> ucs_status_ptr_t,
    ) -> Result<()> {
        let (ucp, mail) = (self.ucp, self.mail);
        let mut record = self.spare.pop().unwrap_or_else(|| Operation::leak(ucp, mail));
        // SAFETY: a spare record is ours alone.
        let operation = unsafe { record.as_mut() };
        (operation.call, operation.endpoint, operation.token, operation.fetched) =
            (call, endpoint, token, 0);
        operation.copy.clear();
        let mut params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
            cb: ucp_request_param_t__bindgen_ty_1 { send: Some(on_finished) },
            user_data: record.as_ptr().cast(),
            ..Default::default()
        };
        match status_of(issue(ucp, self.endpoints[endpoint.0 as usize], operation, &mut params)) {
            None => {}
            Some(UCS_OK) if token.is_some() => {
                self.mail().finished.borrow_mut().push((record, UCS_OK))
            }
            Some(status) => {
                self.spare.push(record);
                ucp.check(call, status)?;
            }
        }
        Ok(())
    }

    fn resolve(&self, remote: Remote) -> (u64, ucp_rkey_h) {
        let (key, base) = self.imported[remote.region.0 as usize];
        (base + remote.offset as u64, key)
    }

    /// Sends a copy of `head`, and `body` after it if there is one.
    fn send_parts(
        &mut self,
        to: Endpoint,
        head: &[u8],
        body: Option<(Local, Token)>,
    ) -> Result<()> {
        self.start(
            "ucp_am_send_nbx",
            to,
            body.map(|(_, token)| token),
            |ucp, endpoint, operation, params| {
                operation.copy.extend_from_slice(head);
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
                params.flags = UCP_AM_SEND_FLAG_EAGER;
                let (mut buffer, mut count) =
                    (operation.copy.as_mut_ptr().cast::<c_void>(), head.len());
                if let Some((body, _)) = body {
                    operation.parts = [
                        ucp_dt_iov_t { buffer, length: count },
                        ucp_dt_iov_t { buffer: body.start.cast(), length: body.len },
                    ];
                    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
                    params.datatype = UCP_DATATYPE_IOV.into();
                    (buffer, count) = (operation.parts.as_mut_ptr().cast(), 2);
                } else if count <= SHORT_MESSAGE {
                    params.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
                }
                // SAFETY: the record keeps the copy and the list, and `send_with`'s caller keeps the body.
                unsafe {
                    ucp.ucp_am_send_nbx(endpoint, MESSAGE_ID, ptr::null(), 0, buffer, count, params)
                }
            },
        )
    }
}

impl Worker for UcxWorker {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Endpoint> {
        let params = ucp_ep_params_t {
            field_mask: (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER)
                .into(),
            address: address.as_ptr().cast(),
            err_mode: self.error_mode,
            err_handler: ucp_err_handler_t { cb: Some(on_broken), arg: self.mail.as_ptr().cast() },
            ..Default::default()
        };
        let mut endpoint = ptr::null_mut();
        // SAFETY: the address is one that a UCX worker of this job gave.
        self.ucp.check("ucp_ep_create", unsafe {
            self.ucp.ucp_ep_create(self.handle, &params, &mut endpoint)
        })?;
        self.endpoints.push(endpoint);
        Ok(Endpoint(self.endpoints.len() as u32 - 1))
    }

    fn send(&mut self, to: Endpoint, message: &[u8]) -> Result<()> {
        self.send_parts(to, message, None)
    }

    unsafe fn send_with(
        &mut self,
        to: Endpoint,
        head: &[u8],
        body: Local,
        token: Token,
    ) -> Result<()> {
        self.send_parts(to, head, Some((body, token)))
    }

    fn progress(&mut self, events: &mut dyn Events) -> bool {
        // SAFETY: the box outlives this call, and is only ever borrowed shared.
        let mail = unsafe { self.mail.as_ref() };
        // SAFETY: this only erases the lifetime, and the pointer is withdrawn before `events` is used again.
        mail.events.set(Some(unsafe {
            mem::transmute::<NonNull<dyn Events + '_>, NonNull<dyn Events>>(events.into())
        }));
        // SAFETY: the worker is open, and `&mut self` serializes its use.
        let mut worked = unsafe { self.ucp.ucp_worker_progress(self.handle) } != 0;
        mail.events.set(None);

        for message in mail.messages.borrow_mut().drain(..) {
            events.message(&message);
            worked = true;
        }
        for (handle, status) in mail.broken.borrow_mut().drain(..) {
            let endpoint = self.endpoints.iter().position(|&known| known == handle);
            events.failed(
                endpoint.map(|index| Endpoint(index as u32)),
                &self.ucp.explain("UCX", status),
            );
        }
        for (record, status) in mail.finished.borrow_mut().drain(..) {
            // SAFETY: UCX has finished with the record.
            let operation = unsafe { record.as_ref() };
            if status != UCS_OK {
                events.failed(Some(operation.endpoint), &self.ucp.explain(operation.call, status));
            } else if let Some(token) = operation.token {
                events.done(token, operation.fetched);
            }
            self.spare.push(record);
            worked = true;
        }
        worked
    }

    fn wait_fd(&self) -> Option<RawFd> {
        Some(self.fd)
    }

    fn arm(&mut self) -> bool {
        let mail = self.mail();
        mail.messages.borrow().is_empty()
            && mail.finished.borrow().is_empty()
            && mail.broken.borrow().is_empty()
            // SAFETY: the worker is open, and has the wake-up feature.
            && unsafe { self.ucp.ucp_worker_arm(self.handle) } == UCS_OK
    }

    fn disconnect(&mut self) -> bool {
        let ucp = self.ucp;
        // SAFETY: each key, endpoint and request is released once, keys before their endpoints.
        unsafe {
            self.imported.drain(..).for_each(|(key, _)| ucp.ucp_rkey_destroy(key));
            let requests = self
                .endpoints
                .drain(..)
                .map(|endpoint| ucp.ucp_ep_close_nbx(endpoint, &Default::default()));
            self.closing.extend(requests.filter(|&request| status_of(request).is_none()));
            self.closing.retain(|&request| {
                let waiting = ucp.ucp_request_check_status(request) == UCS_INPROGRESS;
                if !waiting {
                    ucp.ucp_request_free(request);
                }
                waiting
            });
        }
        self.closing.is_empty()
    }

    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        exposed: bool,
    ) -> Result<(Region, Vec<u8>)> {
        let (ucp, mut memory, mut key) = (self.ucp, ptr::null_mut(), Vec::new());
        // UCX registers local buffers by itself.
        if exposed {
            let params = ucp_mem_map_params_t {
                field_mask: (UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH)
                    .into(),
                address: start.cast(),
                length: len,
                ..Default::default()
            };
            let (mut packed, mut packed_len) = (ptr::null_mut(), 0);
            // SAFETY: the caller keeps the range mapped, and the packed key is copied before it is released.
            unsafe {
                ucp.check("ucp_mem_map", ucp.ucp_mem_map(self.context, &params, &mut memory))?;
                ucp.check(
                    "ucp_rkey_pack",
                    ucp.ucp_rkey_pack(self.context, memory, &mut packed, &mut packed_len),
                )
                .inspect_err(|_| _ = ucp.ucp_mem_unmap(self.context, memory))?;
                key = [
                    &(start as u64).to_le_bytes(),
                    slice::from_raw_parts(packed.cast(), packed_len),
                ]
                .concat();
                ucp.ucp_rkey_buffer_release(packed);
            }
            self.regions.push(memory);
        }
        Ok((Region(if exposed { self.regions.len() as u32 - 1 } else { u32::MAX }), key))
    }

    fn deregister(&mut self, region: Region) {
        if let Some(memory) =
            self.regions.get_mut(region.0 as usize).filter(|memory| !memory.is_null())
        {
            // SAFETY: the region is registered, and is forgotten here.
            unsafe { self.ucp.ucp_mem_unmap(self.context, mem::take(memory)) };
        }
    }

    fn import(&mut self, from: Endpoint, key: &[u8]) -> Result<RemoteRegion> {
        let (base, packed) = key
            .split_first_chunk()
            .ok_or_else(|| Error::Failed("a UCX key is cut short".into()))?;
        let (endpoint, mut key) = (self.endpoints[from.0 as usize], ptr::null_mut());
        // SAFETY: the key is one that `register` made on that endpoint's worker.
        let status =
            unsafe { self.ucp.ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut key) };
        self.ucp.check("ucp_ep_rkey_unpack", status)?;
        self.imported.push((key, u64::from_le_bytes(*base)));
        Ok(RemoteRegion(self.imported.len() as u32 - 1))
    }

    unsafe fn put(&mut self, source: Local, target: Remote, token: Token) -> Result<()> {
        let (address, key) = self.resolve(target);
        self.start("ucp_put_nbx", target.endpoint, Some(token), |ucp, endpoint, _, params| {
            // SAFETY: the caller answers for both ranges.
            unsafe {
                ucp.ucp_put_nbx(endpoint, source.start.cast(), source.len, address, key, params)
            }
        })
    }

    unsafe fn put_copy(&mut self, source: &[u8], target: Remote) -> Result<()> {
        let (address, key) = self.resolve(target);
        self.start("ucp_put_nbx", target.endpoint, None, |ucp, endpoint, operation, params| {
            operation.copy.extend_from_slice(source);
            // SAFETY: the record keeps the copy, and the caller answers for the target.
            unsafe {
                ucp.ucp_put_nbx(
                    endpoint,
                    operation.copy.as_ptr().cast(),
                    source.len(),
                    address,
                    key,
                    params,
                )
            }
        })
    }

    unsafe fn get(&mut self, dest: Local, source: Remote, token: Token) -> Result<()> {
        let (address, key) = self.resolve(source);
        self.start("ucp_get_nbx", source.endpoint, Some(token), |ucp, endpoint, _, params| {
            // SAFETY: the caller answers for both ranges.
            unsafe { ucp.ucp_get_nbx(endpoint, dest.start.cast(), dest.len, address, key, params) }
        })
    }

    unsafe fn atomic(&mut self, atomic: Atomic, target: Remote, token: Token) -> Result<()> {
        let (address, key) = self.resolve(target);
        self.start(
            "ucp_atomic_op_nbx",
            target.endpoint,
            Some(token),
            |ucp, endpoint, operation, params| {
                operation.operand = atomic.operand;
                let code = match atomic.op {
                    AtomicOp::Add => UCP_ATOMIC_OP_ADD,
                    AtomicOp::And => UCP_ATOMIC_OP_AND,
                    AtomicOp::Or => UCP_ATOMIC_OP_OR,
                    AtomicOp::Xor => UCP_ATOMIC_OP_XOR,
                    AtomicOp::Swap => UCP_ATOMIC_OP_SWAP,
                    AtomicOp::CompareSwap => {
                        // UCP takes the new value in the buffer that receives the old one.
                        operation.operand = atomic.compare;
                        operation.fetched = atomic.operand & (u64::MAX >> (64 - 8 * atomic.width));
                        UCP_ATOMIC_OP_CSWAP
                    }
                };
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                params.datatype =
                    (atomic.width as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG);
                params.reply_buffer = (&raw mut operation.fetched).cast();
                // SAFETY: the record keeps both values, and the caller answers for the target.
                unsafe {
                    ucp.ucp_atomic_op_nbx(
                        endpoint,
                        code,
                        (&raw const operation.operand).cast(),
                        1,
                        address,
                        key,
                        params,
                    )
                }
            },
        )
    }

    fn flush(&mut self, to: Endpoint, token: Token) -> Result<()> {
        // SAFETY: the endpoint is open.
        self.start("ucp_ep_flush_nbx", to, Some(token), |ucp, ep, _, params| unsafe {
            ucp.ucp_ep_flush_nbx(ep, params)
        })
    }
}

impl Drop for UcxWorker {
    fn drop(&mut self) {
        (0..self.regions.len()).for_each(|index| self.deregister(Region(index as u32)));
        // SAFETY: destroying the worker closes what endpoints are left and ends all callbacks. The mail box and the
        // records came from `Box`es.
        unsafe {
            self.imported.drain(..).for_each(|(key, _)| self.ucp.ucp_rkey_destroy(key));
            self.closing.drain(..).for_each(|request| self.ucp.ucp_request_free(request));
            self.ucp.ucp_worker_destroy(self.handle);
            let finished = Box::from_raw(self.mail.as_ptr()).finished.into_inner();
            for record in finished.into_iter().map(|(record, _)| record).chain(self.spare.drain(..))
            {
                drop(Box::from_raw(record.as_ptr()));
            }
        }
    }
}

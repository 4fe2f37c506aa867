//! The libfabric objects behind a worker.
//!
//! A [`Lane`] is a completion queue with a transmit and a receive side. Ordinarily both sides are one endpoint in a
//! [`Domain`] of its own, so that workers share no lock and no progress engine. With scalable endpoints, they are
//! two contexts of an endpoint that up to [`CONTEXTS`] lanes share, and which peers enter in their tables once.

use std::collections::HashMap;
use std::ffi::c_int;
use std::mem::zeroed;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Provider;
use super::api::{Info, Object, call, text};
use super::choose::{Offer, contexts};
use super::sys::*;
use crate::fabric::{AtomicOp, Error, Result};

const CONTEXT_BITS: c_int = 2;
const CONTEXTS: usize = 1 << CONTEXT_BITS;

/// A domain and what its lanes share. Fields close in this order.
pub struct Domain {
    scalable: Option<Object<fid_ep>>,
    table: Object<fid_av>,
    pub object: Object<fid_domain>,
    pub provider: Arc<Provider>,
    entries: Mutex<HashMap<Vec<u8>, u64>>,
    next_key: AtomicU64,
}

impl Domain {
    fn open(provider: &Arc<Provider>, info: &mut Info, scalable: bool) -> Result<Self> {
        let api = &provider.api;
        // Where keys are wide enough, a stray or stale peer should not hit on one.
        let mut first_key = [0; 8];
        if info.domain.mr_key_size >= 8 {
            rustix::rand::getrandom(&mut first_key[..7], rustix::rand::GetRandomFlags::empty())
                .map_err(|error| Error::Failed(format!("getrandom: {error}")))?;
        }
        // SAFETY: each call gets an open parent, and attributes for which zero is the default.
        unsafe {
            let object = api.open("fi_domain", |out| {
                call!(provider.fabric, ops.domain(info.all, out, null_mut()))
            })?;
            let mut attributes = fi_av_attr {
                r#type: FI_AV_TABLE,
                rx_ctx_bits: if scalable { CONTEXT_BITS } else { 0 },
                count: provider.processes,
                ..zeroed()
            };
            let table = api.open("fi_av_open", |out| {
                call!(object, ops.av_open(&mut attributes, out, null_mut()))
            })?;
            let open_scalable = |out| call!(object, ops.scalable_ep(info.all, out, null_mut()));
            Ok(Self {
                scalable: scalable
                    .then(|| api.open("fi_scalable_ep", open_scalable))
                    .transpose()?,
                table,
                object,
                provider: provider.clone(),
                entries: Mutex::default(),
                next_key: u64::from_le_bytes(first_key).into(),
            })
        }
    }

    /// A key that no other region of this domain has asked for.
    pub fn fresh_key(&self) -> u64 {
        self.next_key.fetch_add(1, Relaxed)
    }

    /// Checks that every atomic is there. A provider may list `FI_ATOMIC` and have few of them, or none.
    pub fn check_atomics(&self) -> Result<()> {
        use AtomicOp::*;
        let domain = self.object.raw();
        for op in [Add, And, Or, Xor, Swap, CompareSwap] {
            for width in [4, 8] {
                let kind = if op == CompareSwap { FI_COMPARE_ATOMIC } else { FI_FETCH_ATOMIC };
                let (datatype, code) = atomic_codes(op, width);
                let mut limits = fi_atomic_attr { count: 0, size: 0 };
                // SAFETY: the domain is open, and its table has had this entry since 1.5.
                let result = unsafe {
                    (*(*domain).ops)
                        .query_atomic
                        .map(|query| query(domain, datatype, code, &mut limits, kind))
                };
                if result != Some(0) || limits.count == 0 {
                    return Err(Error::Failed(format!(
                        "lists atomics, but has no {width}-byte {op:?}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The `fi_addr_t` of the lane `index` of the endpoint called `name`, which is as long as our own name.
    fn enter(&self, name: &[u8], index: u8) -> Result<u64> {
        let mut entries = self.entries.lock().unwrap();
        if !entries.contains_key(name) {
            // Providers read the name as a structure.
            let mut aligned = [0u64; MAX_NAME / 8];
            bytemuck::bytes_of_mut(&mut aligned)[..name.len()].copy_from_slice(name);
            let mut entry = 0;
            // SAFETY: the table is open, and the buffer is as long as any name.
            let entered = unsafe {
                call!(self.table, ops.insert(aligned.as_ptr().cast(), 1, &mut entry, 0, null_mut()))
            };
            self.provider
                .api
                .check("fi_av_insert", if entered == 0 { -libc::EINVAL } else { entered })?;
            entries.insert(name.to_vec(), entry);
        }
        Ok(entries[name] | u64::from(index) << (64 - CONTEXT_BITS))
    }
}

/// libfabric's datatype and operation for an atomic.
pub fn atomic_codes(op: AtomicOp, width: usize) -> (c_int, c_int) {
    let code = match op {
        AtomicOp::Add => FI_SUM,
        AtomicOp::And => FI_BAND,
        AtomicOp::Or => FI_BOR,
        AtomicOp::Xor => FI_BXOR,
        AtomicOp::Swap => FI_ATOMIC_WRITE,
        AtomicOp::CompareSwap => FI_CSWAP,
    };
    (if width == 4 { FI_UINT32 } else { FI_UINT64 }, code)
}

const MAX_NAME: usize = 256;

/// A completion queue and the means to sleep on it.
pub struct Queue {
    object: Object<fid_cq>,
    wait_set: Option<Object<fid_wait>>,
    pub fd: Option<RawFd>,
}

impl Queue {
    fn open(domain: &Domain) -> Result<Self> {
        let Provider { api, fabric, traits, sizes, .. } = &*domain.provider;
        let open = |wait_obj, wait_set| {
            // SAFETY: the domain is open, and zero is the default for the other attributes.
            unsafe {
                let size = sizes.slots + sizes.receives;
                let mut attributes =
                    fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, wait_obj, wait_set, ..zeroed() };
                api.open("fi_cq_open", |out| {
                    call!(domain.object, ops.cq_open(&mut attributes, out, null_mut()))
                })
            }
        };
        if traits.needs_wait_set {
            let mut attributes = fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 };
            // SAFETY: the fabric is open.
            let set = unsafe {
                api.open("fi_wait_open", |out| call!(fabric, ops.wait_open(&mut attributes, out)))
            }?;
            return Ok(Self {
                object: open(FI_WAIT_SET, set.raw())?,
                fd: set.wait_fd(),
                wait_set: Some(set),
            });
        }
        Ok(match open(FI_WAIT_FD, null_mut()) {
            Ok(object) => Self { fd: object.wait_fd(), object, wait_set: None },
            // efa has no descriptor while it also uses shared memory.
            Err(_) => Self { object: open(FI_WAIT_NONE, null_mut())?, fd: None, wait_set: None },
        })
    }
}

/// One worker's objects. Fields close in this order.
pub struct Lane {
    pub transmit: Object<fid_ep>,
    receive: Option<Object<fid_ep>>,
    pub queue: Queue,
    pub domain: Arc<Domain>,
    /// The address format, the index among the endpoint's lanes, and the endpoint's name.
    pub address: Vec<u8>,
}

impl Lane {
    /// Opens a domain with one lane, or with all those of a scalable endpoint.
    pub fn open(provider: &Arc<Provider>, offer: &mut Offer) -> Result<Vec<Self>> {
        let (api, scalable) = (&provider.api, offer.scalable);
        let mut info = offer.info();
        let count = if scalable { contexts(&info).clamp(1, CONTEXTS) } else { 1 };
        (info.endpoint.tx_ctx_cnt, info.endpoint.rx_ctx_cnt) = (count, count);
        // Each operation says how it is to complete.
        info.tx.op_flags = 0;
        let domain = Arc::new(Domain::open(provider, &mut info, scalable)?);
        if let Some(shared) = &domain.scalable {
            api.check("fi_scalable_ep_bind", shared.bind(&domain.table, 0))?;
        }
        let mut lanes = (0..count)
            .map(|index| Self::new(&domain, &mut info, index))
            .collect::<Result<Vec<_>>>()?;
        if let Some(shared) = &domain.scalable {
            api.check("fi_enable", shared.enable())?;
        }
        let named = domain.scalable.as_ref().unwrap_or(&lanes[0].transmit);
        let (mut name, mut len) = ([0u64; MAX_NAME / 8], MAX_NAME);
        // SAFETY: the endpoint is enabled, and the buffer has the stated length.
        api.check("fi_getname", unsafe {
            call!(named, cm.getname(name.as_mut_ptr().cast(), &mut len))
        })?;
        for (index, lane) in lanes.iter_mut().enumerate() {
            lane.address =
                [&[info.all.addr_format as u8, index as u8], &bytemuck::bytes_of(&name)[..len]]
                    .concat();
        }
        Ok(lanes)
    }

    fn new(domain: &Arc<Domain>, info: &mut Info, index: usize) -> Result<Self> {
        let (api, index) = (&domain.provider.api, index as c_int);
        let queue = Queue::open(domain)?;
        // SAFETY: the parents are open, and null attributes mean those of the scalable endpoint.
        let (transmit, receive) = unsafe {
            match &domain.scalable {
                Some(shared) => (
                    api.open("fi_tx_context", |out| {
                        call!(shared, ops.tx_ctx(index, null_mut(), out, null_mut()))
                    })?,
                    Some(api.open("fi_rx_context", |out| {
                        call!(shared, ops.rx_ctx(index, null_mut(), out, null_mut()))
                    })?),
                ),
                None => (
                    api.open("fi_endpoint", |out| {
                        call!(domain.object, ops.endpoint(info.all, out, null_mut()))
                    })?,
                    None,
                ),
            }
        };
        if let Some(receive) = &receive {
            api.check("fi_ep_bind", transmit.bind(&queue.object, FI_SEND))?;
            api.check("fi_ep_bind", receive.bind(&queue.object, FI_RECV))?;
            api.check("fi_enable", receive.enable())?;
        } else {
            api.check("fi_ep_bind", transmit.bind(&domain.table, 0))?;
            api.check("fi_ep_bind", transmit.bind(&queue.object, FI_SEND | FI_RECV))?;
        }
        api.check("fi_enable", transmit.enable())?;
        Ok(Self { transmit, receive, queue, domain: domain.clone(), address: Vec::new() })
    }

    pub fn receive(&self) -> &Object<fid_ep> {
        self.receive.as_ref().unwrap_or(&self.transmit)
    }

    /// The `fi_addr_t` of the lane with this address.
    pub fn resolve(&self, address: &[u8]) -> Result<u64> {
        let lanes = if self.receive.is_some() { CONTEXTS } else { 1 };
        if address.len() != self.address.len()
            || address[0] != self.address[0]
            || usize::from(address[1]) >= lanes
        {
            return Err(foreign_address());
        }
        self.domain.enter(&address[2..], address[1])
    }

    /// Drives the provider, and reads completions into `entries`. Returns their number, or a negative code.
    pub fn read(&self, entries: &mut [std::mem::MaybeUninit<fi_cq_msg_entry>]) -> isize {
        // SAFETY: the queue is open, and its entries have this format.
        unsafe { call!(self.queue.object, ops.read(entries.as_mut_ptr().cast(), entries.len())) }
    }

    /// After `FI_EAVAIL`: the failed operation's context, which may be null, and the cause.
    #[cold]
    pub fn read_error(&self) -> Option<(Pointer, String)> {
        let (mut data, mut buffer) = ([0u64; 64], [0; 256]);
        // SAFETY: the queue is open, and both buffers have the stated lengths. The provider's string is terminated.
        unsafe {
            let mut entry = fi_cq_err_entry {
                err_data: data.as_mut_ptr().cast(),
                err_data_size: size_of_val(&data),
                ..zeroed()
            };
            if call!(self.queue.object, ops.readerr(&mut entry, 0)) != 1 {
                return None;
            }
            let mut cause = self.domain.provider.api.error("libfabric", entry.err).to_string();
            if entry.prov_errno != 0 {
                let detail = text(call!(
                    self.queue.object,
                    ops.strerror(
                        entry.prov_errno,
                        entry.err_data,
                        buffer.as_mut_ptr(),
                        buffer.len() - 1
                    )
                ));
                if !cause.ends_with(&detail) {
                    cause += &format!(" ({detail})");
                }
            }
            Some((entry.op_context, cause))
        }
    }

    /// Whether it is safe to sleep on the queue's descriptor.
    pub fn arm(&self) -> bool {
        // SAFETY: the objects are open, and neither call blocks.
        unsafe {
            match &self.queue.wait_set {
                Some(set) => call!(set, ops.wait(0)) == -FI_ETIMEDOUT,
                None if self.queue.fd.is_none() => true,
                None => {
                    call!(self.domain.provider.fabric, ops.trywait(&mut self.queue.object.fid(), 1))
                        == 0
                }
            }
        }
    }
}

pub fn foreign_address() -> Error {
    Error::Failed(
        "the peer's address is of another kind: it uses another libfabric provider or IP version"
            .into(),
    )
}

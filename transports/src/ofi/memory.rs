//! Memory registration, in whichever modes the provider has asked for.
//!
//! | Mode | What it changes |
//! |---|---|
//! | `FI_MR_LOCAL` | Every local buffer has a descriptor: the worker's own buffers are registered too. |
//! | `FI_MR_VIRT_ADDR` | A [`Key`] counts from the region's address, and not from 0. |
//! | `FI_MR_ALLOCATED` | Nothing: only mapped memory is ever registered. |
//! | `FI_MR_PROV_KEY` | Nothing: the key is always read back from the region. |
//! | `FI_MR_ENDPOINT` | A region is bound and enabled before its key is read, and closed before its endpoint. |

use std::ptr::null_mut;

use bytemuck::{Pod, Zeroable};

use super::api::{Object, call};
use super::lane::Lane;
use super::sys::*;
use crate::fabric::Result;

/// Access to the source of sends and puts. Read-only memory allows no more.
pub const SOURCE: u64 = FI_SEND | FI_WRITE;
/// Access to a buffer on the origin's side.
pub const LOCAL: u64 = SOURCE | FI_RECV | FI_READ;
/// Access to memory that is a target as well.
pub const EXPOSED: u64 = LOCAL | FI_REMOTE_READ | FI_REMOTE_WRITE;

/// How a peer names a place in a region.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Key {
    pub address: u64,
    pub key: u64,
}

/// A registered range.
pub struct Registration {
    _object: Object<fid_mr>,
    pub descriptor: Pointer,
    /// The name of its first byte.
    pub key: Key,
}

impl Registration {
    /// # Safety
    /// The range stays mapped for as long as the result lives, and that is dropped before the lane's domain.
    pub unsafe fn new(lane: &Lane, start: *mut u8, len: usize, access: u64) -> Result<Self> {
        let (domain, provider) = (&lane.domain, &lane.domain.provider);
        let (api, wanted) = (&provider.api, domain.fresh_key());
        // SAFETY: the domain is open, and the caller vouches for the range.
        let object = unsafe {
            api.open(&format!("fi_mr_reg of {len} bytes"), |out| {
                call!(
                    domain.object,
                    mr.reg(start.cast(), len, access, 0, wanted, 0, out, null_mut())
                )
            })
        }?;
        if provider.asks(FI_MR_ENDPOINT) {
            api.check("fi_mr_bind", object.bind(&lane.transmit, 0))?;
            api.check("fi_mr_enable", object.enable())?;
        }
        // SAFETY: the region is open and enabled, so both fields are final.
        let fid_mr { mem_desc, key, .. } = unsafe { *object.raw() };
        let address = if provider.asks(FI_MR_VIRT_ADDR) { start as u64 } else { 0 };
        Ok(Self { _object: object, descriptor: mem_desc, key: Key { address, key } })
    }
}

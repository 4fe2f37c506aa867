//! Which provider and device to use, and why not the others.
//!
//! Providers are tried in the order of [`KNOWN`]. Each is asked for everything at once. If it declines, it is asked
//! again for one [`Demand`] more at a time, to learn which one it cannot meet.

use super::Choice;
use super::api::{Api, Info, Offers};
use super::sys::*;
use crate::fabric::{Needs, Quality, TCP_MESSAGE};

/// What `fi_info` does not say about a provider.
#[derive(Clone, Copy)]
pub struct Traits {
    pub quality: Quality,
    /// The longest message that it moves without a handshake.
    pub eager: usize,
    /// It accepts `FI_DELIVERY_COMPLETE`, but reports a write once the target's NIC has acknowledged it.
    pub completes_early: bool,
    /// Its `fi_trywait` does nothing, which leaves the descriptor readable for ever. A wait set works.
    pub needs_wait_set: bool,
}

const fn traits(quality: Quality, eager_kib: usize) -> Traits {
    Traits { quality, eager: eager_kib << 10, completes_early: false, needs_wait_set: false }
}

const UNKNOWN: Traits = traits(Quality::Fallback, 8);

/// Best first. Any other provider comes after these.
const KNOWN: [(&str, Traits); 11] = [
    ("cxi", traits(Quality::Rdma, 8)),
    ("efa", traits(Quality::Rdma, 8)),
    ("opx", traits(Quality::Rdma, 8)),
    ("psm2", traits(Quality::Rdma, 8)),
    ("verbs;ofi_rxm", Traits { completes_early: true, ..traits(Quality::LayeredRdma, 16) }),
    ("tcp", traits(Quality::Tcp, TCP_MESSAGE >> 10)),
    // Under this name, 1.16 and 1.17 have what later became `tcp`.
    ("net", Traits { needs_wait_set: true, ..traits(Quality::Tcp, TCP_MESSAGE >> 10) }),
    ("tcp;ofi_rxm", traits(Quality::Tcp, 16)),
    ("net;ofi_rxm", traits(Quality::Tcp, 16)),
    // It offers itself on plain Ethernet too.
    ("psm3", UNKNOWN),
    ("sockets", UNKNOWN),
];

fn rank(provider: &str) -> usize {
    KNOWN.iter().position(|(name, _)| *name == provider).unwrap_or(KNOWN.len())
}

/// A provider that has a device here.
pub struct Candidate {
    pub name: String,
    pub traits: Traits,
    scalable: bool,
}

/// The providers that have a device here, best first.
pub fn candidates(api: &Api, choice: &Choice) -> Vec<Candidate> {
    let mut found: Vec<Candidate> = Vec::new();
    for info in api.query(accept_any_mode).iter() {
        let name = info.provider();
        if choice.provider.as_ref().is_some_and(|wanted| *wanted != name) {
            continue;
        }
        let scalable = info.endpoint.r#type == FI_EP_RDM && contexts(&info) > 1;
        match found.iter_mut().find(|candidate| candidate.name == name) {
            Some(candidate) => candidate.scalable |= scalable,
            None => {
                let traits = KNOWN.get(rank(&name)).map_or(UNKNOWN, |known| known.1);
                found.push(Candidate { name, traits, scalable });
            }
        }
    }
    found.sort_by_key(|candidate| rank(&candidate.name));
    found
}

/// How many pairs of transmit and receive contexts one endpoint can have.
pub fn contexts(info: &Info) -> usize {
    info.domain.max_ep_tx_ctx.min(info.domain.max_ep_rx_ctx)
}

const MODES: u64 = FI_CONTEXT | FI_CONTEXT2;
const MR_MODES: i32 =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

fn accept_any_mode(hints: &mut Info) {
    hints.all.mode = u64::MAX;
    hints.domain.mr_mode = MR_MODES | FI_MR_RAW | FI_MR_MMU_NOTIFY | FI_MR_RMA_EVENT;
}

/// Something to ask of a provider, and what to say if it declines.
type Demand = (fn(&mut Info, Needs), &'static str);

const DEMANDS: [Demand; 8] = [
    (
        |hints, _| (hints.endpoint.r#type, hints.all.caps) = (FI_EP_RDM, FI_MSG),
        "has no reliable connectionless endpoints",
    ),
    (|hints, _| hints.all.caps |= FI_RMA, "has no RMA"),
    (
        |hints, needs| hints.all.caps |= if needs.native_atomics { FI_ATOMIC } else { 0 },
        "has no atomics",
    ),
    (
        |hints, _| hints.tx.op_flags = FI_DELIVERY_COMPLETE,
        "cannot tell when a write has been delivered",
    ),
    (
        |hints, _| hints.domain.resource_mgmt = FI_RM_ENABLED,
        "does not protect its queues from overrun",
    ),
    (|hints, _| hints.all.mode = MODES, "needs a mode other than FI_CONTEXT and FI_CONTEXT2"),
    (
        |hints, _| hints.domain.mr_mode = MR_MODES,
        "needs raw keys, or notice of changes to registered memory",
    ),
    (
        |hints, _| (hints.domain.av_type, hints.domain.threading) = (FI_AV_TABLE, FI_THREAD_DOMAIN),
        "has no address tables",
    ),
];

/// A provider's offer for one device.
pub struct Offer {
    list: Offers,
    index: usize,
    /// Workers are to be contexts of a scalable endpoint.
    pub scalable: bool,
}

impl Offer {
    pub fn info(&mut self) -> Info<'_> {
        self.list.iter().nth(self.index).expect("the index came from this list")
    }
}

impl Candidate {
    /// Its offer for its best device, or why it is of no use.
    pub fn offer(&self, api: &Api, needs: Needs, choice: &Choice) -> Result<Offer, String> {
        if ["shm", "sm2"].contains(&&*self.name) {
            return Err("reaches only this node".into());
        }
        let ask = |demands: &[Demand], scalable: bool| {
            let mut list = api.query(|hints| {
                accept_any_mode(hints);
                hints.ask_for_provider(&self.name);
                demands.iter().for_each(|(demand, _)| demand(hints, needs));
                if scalable {
                    hints.all.caps |= FI_NAMED_RX_CTX;
                    hints.domain.threading = FI_THREAD_SAFE;
                    hints.domain.mr_mode &= !FI_MR_ENDPOINT;
                }
            });
            let any = list.iter().any(|info| self.is_own(&info));
            any.then_some((list, scalable))
        };
        let offers = self.scalable.then(|| ask(&DEMANDS, true)).flatten();
        let Some((mut list, scalable)) = offers.or_else(|| ask(&DEMANDS, false)) else {
            let met = (1..DEMANDS.len()).take_while(|&n| ask(&DEMANDS[..n], false).is_some());
            return Err(DEMANDS[met.count()].1.into());
        };
        let interface = choice.interface.as_ref().filter(|_| self.traits.quality <= Quality::Tcp);
        let (index, _) = list
            .iter()
            .enumerate()
            .filter(|(_, info)| {
                self.is_own(info) && interface.is_none_or(|name| *name == info.device())
            })
            .min_by_key(|(_, info)| drawbacks(info))
            .ok_or_else(|| format!("has no interface {:?}", interface.map_or("", |name| name)))?;
        Ok(Offer { list, index, scalable })
    }

    /// A query for a provider also returns the layers over it. `efa-direct` is efa's bare device, which cannot be
    /// written to by a peer that the target has not yet named.
    fn is_own(&self, info: &Info) -> bool {
        info.provider() == self.name && info.network() != "efa-direct"
    }
}

/// Orders a provider's devices by how likely other nodes are to reach them. Ties keep the provider's order.
fn drawbacks(info: &Info) -> (bool, bool, bool) {
    let ipv6 = info.all.addr_format == FI_SOCKADDR_IN6;
    (ipv6 && info.network().starts_with("fe80:"), info.device() == "lo", ipv6)
}

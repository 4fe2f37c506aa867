//! Which network library a job uses.
//!
//! The PEs try each candidate library together. Each publishes an [`Offer`], and PE 0 reads them all and publishes
//! the worst. With `FARSIDE_TRANSPORT=auto`, UCX comes first and wins ties. Loading a library is slow, so libfabric
//! is tried only if it could be better: UCX is unusable, or falls short on a machine with RDMA hardware.

use crate::settings::{Atomics, Settings, Transport};
use crate::{Job, Result, error};
use farside_transports::fabric::{self, Fabric, Needs, Quality, Worker};
use farside_transports::{ofi, ucx};
use std::fmt::Write;

/// A network library.
struct Library {
    transport: Transport,
    name: &'static str,
    open: fn(Needs) -> fabric::Result<Box<dyn Fabric>>,
    /// Its processes can talk only if they have picked the same provider.
    one_provider: bool,
}

const LIBRARIES: [Library; 2] = [
    Library { transport: Transport::Ucx, name: "ucx", open: ucx::open, one_provider: false },
    Library { transport: Transport::Ofi, name: "ofi", open: ofi::open, one_provider: true },
];

fn has_rdma_hardware() -> bool {
    let listed = |class| std::fs::read_dir(class).is_ok_and(|mut devices| devices.next().is_some());
    ["/sys/class/infiniband", "/sys/class/cxi"].into_iter().any(listed)
}

/// What a library gives one PE, or all.
#[derive(Clone, Debug, PartialEq)]
struct Offer {
    /// `None` if it is unusable.
    quality: Option<Quality>,
    rdma_hardware: bool,
    max_message: usize,
    /// The provider, or why there is none.
    text: String,
}

impl Offer {
    const QUALITIES: [Quality; 4] =
        [Quality::Fallback, Quality::Tcp, Quality::LayeredRdma, Quality::Rdma];

    fn of(fabric: Result<&dyn Fabric, String>) -> Self {
        let (quality, max_message, text) = match fabric.map(Fabric::properties) {
            Ok(properties) => {
                (Some(properties.quality), properties.max_message, properties.provider.clone())
            }
            Err(cause) => (None, 0, cause),
        };
        Self { quality, rdma_hardware: has_rdma_hardware(), max_message, text }
    }

    fn encode(&self) -> Vec<u8> {
        let flags =
            [self.quality.map_or(u8::MAX, |quality| quality as u8), self.rdma_hardware.into()];
        [&flags, &self.max_message.to_le_bytes()[..], self.text.as_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Self {
        Self {
            quality: Self::QUALITIES.get(usize::from(bytes[0])).copied(),
            rdma_hardware: bytes[1] != 0,
            max_message: bytemuck::pod_read_unaligned(&bytes[2..10]),
            text: String::from_utf8_lossy(&bytes[10..]).into_owned(),
        }
    }

    /// What all PEs have in common.
    fn worst(offers: &[Self], one_provider: bool) -> Self {
        let (pe, worst) = offers
            .iter()
            .enumerate()
            .min_by_key(|(_, offer)| offer.quality)
            .expect("there is a PE");
        let odd = offers.iter().position(|offer| one_provider && offer.text != worst.text);
        let (quality, text) = match (worst.quality, odd) {
            (None, _) => (None, format!("on PE {pe}, {}", worst.text)),
            (_, Some(odd)) => (
                None,
                format!("PE {pe} picks {} but PE {odd} picks {}", worst.text, offers[odd].text),
            ),
            (quality, None) => (quality, worst.text.clone()),
        };
        let max_message = offers.iter().map(|offer| offer.max_message).min().unwrap_or(0);
        Self {
            quality,
            rdma_hardware: offers.iter().any(|offer| offer.rdma_hardware),
            max_message,
            text,
        }
    }
}

/// Tries libraries as the module's header says, and returns the best with what `attempt` made of it.
fn choose<T>(
    setting: Transport,
    mut attempt: impl FnMut(&Library) -> Result<(Offer, Option<T>)>,
) -> Result<(&'static Library, Offer, T)> {
    let (mut best, mut refusals) = (None::<(&Library, Offer, T)>, Vec::new());
    for library in
        LIBRARIES.iter().filter(|library| [Transport::Auto, library.transport].contains(&setting))
    {
        if best.as_ref().is_some_and(|(_, offer, _)| {
            offer.quality == Some(Quality::Rdma) || !offer.rdma_hardware
        }) {
            break;
        }
        match attempt(library)? {
            (offer, Some(made))
                if offer.quality > best.as_ref().and_then(|best| best.1.quality) =>
            {
                best = Some((library, offer, made));
            }
            (offer, _) => refusals.push(format!("{}: {}", library.name, offer.text)),
        }
    }
    best.ok_or_else(|| {
        error!(Network, "no transport between nodes is usable. Tried {}", refusals.join(". Tried "))
    })
}

/// For people: what each library finds on this machine, and which a job would use.
pub fn describe(settings: &Settings) -> String {
    let needs = Needs { processes: 2, native_atomics: settings.atomics == Atomics::Nic };
    let mut text = String::new();
    let offers = LIBRARIES.each_ref().map(|library| {
        let opened = (library.open)(needs).map_err(|cause| cause.to_string());
        _ = match opened.as_ref().map(|fabric| fabric.properties()) {
            Ok(found) => {
                let remarks: String =
                    found.remarks.iter().map(|remark| format!("\n    {remark}")).collect();
                let kind = match found.quality {
                    Quality::Fallback => "a slow fallback",
                    Quality::Tcp => "over TCP",
                    Quality::LayeredRdma => "RDMA hardware, partly emulated",
                    Quality::Rdma => "RDMA hardware",
                };
                writeln!(
                    text,
                    "{}: {}, {} ({kind}){remarks}",
                    library.name, found.library, found.provider
                )
            }
            Err(cause) => writeln!(text, "{}: unusable: {cause}", library.name),
        };
        Offer::of(opened.as_deref().map_err(String::clone))
    });
    let offer_of =
        |library: &Library| offers[usize::from(library.transport == Transport::Ofi)].clone();
    _ = match choose(settings.transport, |library| Ok((offer_of(library), Some(())))) {
        Ok((library, ..)) => {
            let why = match (settings.transport, library.transport) {
                (Transport::Auto, Transport::Ucx) => "libfabric has no better fabric here",
                (Transport::Auto, _) => "it has the better fabric here",
                _ => "FARSIDE_TRANSPORT names it",
            };
            writeln!(text, "A job that spans nodes would use {}, because {why}.", library.name)
        }
        Err(_) => writeln!(
            text,
            "A job that spans nodes would fail. Jobs on one node need neither library."
        ),
    };
    text
}

/// A fabric and its first worker, which is dropped first.
pub(super) struct Opened {
    pub worker: Box<dyn Worker>,
    pub fabric: Box<dyn Fabric>,
}

impl Opened {
    pub fn new(fabric: Box<dyn Fabric>) -> fabric::Result<Self> {
        Ok(Self { worker: fabric.worker()?, fabric })
    }
}

fn key(job: &Job, what: &str, library: &Library) -> String {
    format!("{what}-{}-{}", library.name, job.generation())
}

/// Collective: opens `library` on every PE, and publishes each one's address.
fn open_together(job: &Job, library: &Library) -> Result<(Offer, Option<Opened>)> {
    let (launcher, needs) =
        (job.launcher(), Needs { processes: job.size(), native_atomics: job.uses_nic_atomics() });
    let opened = (library.open)(needs).and_then(Opened::new);
    match opened.as_ref().map(|opened| opened.fabric.properties()) {
        Ok(found) => tracing::debug!(
            "{} offers {}: {}",
            found.library,
            found.provider,
            found.remarks.join("; ")
        ),
        Err(cause) => tracing::debug!("{} is unusable: {cause}", library.name),
    }
    let own = Offer::of(opened.as_ref().map(|opened| &*opened.fabric).map_err(ToString::to_string));
    let [offer_key, verdict_key, address_key] =
        ["offer", "verdict", "address"].map(|what| key(job, what, library));
    launcher.put(&offer_key, &own.encode())?;
    if let Ok(opened) = &opened {
        let system = rustix::system::uname();
        launcher.put(
            &address_key,
            &[system.nodename().to_bytes_with_nul(), &opened.worker.address()].concat(),
        )?;
    }
    launcher.barrier()?;
    if job.rank() == 0 {
        let offers = (0..job.size()).map(|pe| Ok(Offer::decode(&launcher.get(pe, &offer_key)?)));
        launcher.put(
            &verdict_key,
            &Offer::worst(&offers.collect::<Result<Vec<_>>>()?, library.one_provider).encode(),
        )?;
    }
    launcher.barrier()?;
    Ok((Offer::decode(&launcher.get(0, &verdict_key)?), opened.ok()))
}

/// Collective: opens the best library. Also returns the longest message that every PE takes, and the launcher's
/// key for a PE's host name and address, which a zero byte separates.
pub(super) fn open_best(job: &Job) -> Result<(Opened, usize, String)> {
    let (library, offer, opened) =
        choose(job.settings().transport, |library| open_together(job, library))?;
    let found = opened.fabric.properties();
    tracing::debug!("the transport is {}: {}, {}", library.name, found.library, found.provider);
    Ok((opened, offer.max_message, key(job, "address", library)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Quality::*;

    fn offer(quality: Option<Quality>, rdma_hardware: bool, text: &str) -> Offer {
        Offer::decode(
            &Offer { quality, rdma_hardware, max_message: 1024, text: text.into() }.encode(),
        )
    }

    #[test]
    fn the_better_fabric_is_chosen_and_libfabric_is_loaded_only_if_it_could_win() {
        let cases = [
            (Transport::Auto, [Some(Tcp), Some(Tcp)], false, Some("ucx"), 1),
            (Transport::Auto, [Some(Rdma), Some(Rdma)], true, Some("ucx"), 1),
            (Transport::Auto, [Some(Tcp), Some(Tcp)], true, Some("ucx"), 2),
            (Transport::Auto, [Some(Tcp), Some(Rdma)], true, Some("ofi"), 2),
            (Transport::Auto, [None, Some(Fallback)], false, Some("ofi"), 2),
            (Transport::Auto, [None, None], false, None, 2),
            (Transport::Ofi, [Some(Rdma), Some(Tcp)], true, Some("ofi"), 1),
            (Transport::Ucx, [None, Some(Rdma)], true, None, 1),
        ];
        for (setting, qualities, hardware, winner, attempts) in cases {
            let mut tried = 0;
            let chosen = choose(setting, |library| {
                tried += 1;
                Ok((offer(qualities[usize::from(library.name == "ofi")], hardware, "x"), Some(())))
            });
            assert_eq!(
                (chosen.ok().map(|chosen| chosen.0.name), tried),
                (winner, attempts),
                "{qualities:?}"
            );
        }
    }

    #[test]
    fn one_pe_without_the_fabric_decides_for_all() {
        let (verbs, tcp) = (offer(Some(Rdma), true, "verbs"), offer(Some(Tcp), false, "tcp"));
        assert_eq!(
            Offer::worst(&[verbs.clone(), tcp.clone()], false),
            offer(Some(Tcp), true, "tcp")
        );
        assert_eq!(
            Offer::worst(&[verbs, tcp.clone()], true),
            offer(None, true, "PE 1 picks tcp but PE 0 picks verbs")
        );
        let missing = offer(None, false, "cannot load it");
        assert_eq!(
            Offer::worst(&[tcp, missing], true),
            offer(None, false, "on PE 1, cannot load it")
        );
    }
}

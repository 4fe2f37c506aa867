//! Passes each PE's descriptors to every other PE of its node.
//!
//! The node's first PE is the hub. It listens on an abstract Unix socket, which needs no file and
//! no ptrace rights. Each side checks that the other runs as the same user, and a visitor must know
//! the job's secret. Descriptors then travel in batches: the hub asks a batch's owners for theirs,
//! and sends them to one visitor at a time. So few are ever open or in flight, both of which count
//! against `RLIMIT_NOFILE`.

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

const BATCH: usize = 32;
/// The most descriptors that one PE may offer.
const MAX_FILES: usize = 2;
const SPACE: usize = rustix::cmsg_space!(ScmRights(BATCH * MAX_FILES));

/// What the PEs of one node know and nobody else does.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// Names the socket. Anyone can see it.
    pub name: u128,
    /// Admits a visitor.
    pub secret: u128,
    /// The number of PEs on the node.
    pub pes: usize,
}

impl Ticket {
    fn address(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("farside-{:032x}", self.name))
    }

    /// What the visitor with this index says first.
    fn greeting(&self, index: usize) -> Vec<u8> {
        [&self.secret.to_ne_bytes()[..], &index.to_ne_bytes()].concat()
    }

    fn batches(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.pes).step_by(BATCH).map(|first| first..self.pes.min(first + BATCH))
    }
}

/// The side of the node's first PE.
#[derive(Debug)]
pub struct Hub {
    ticket: Ticket,
    listener: UnixListener,
}

impl Hub {
    /// Starts listening. This must happen before any [`visit`].
    pub fn open(ticket: Ticket) -> io::Result<Self> {
        Ok(Self { ticket, listener: UnixListener::bind_addr(&ticket.address()?)? })
    }

    /// Offers `files`, as many as every other PE offers, and gives each PE's to `take` with that
    /// PE's index on the node.
    pub fn serve(
        self,
        files: &[BorrowedFd<'_>],
        mut take: impl FnMut(usize, Vec<OwnedFd>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut visitors = std::collections::BTreeMap::new();
        while visitors.len() + 1 < self.ticket.pes {
            let (socket, _) = self.listener.accept()?;
            if let Ok(index) = self.admit(&socket) {
                visitors.insert(index, socket);
            }
        }
        for batch in self.ticket.batches() {
            let mut gathered = Vec::new();
            for socket in batch.clone().filter_map(|index| visitors.get(&index)) {
                send(socket, &[0], &[])?;
            }
            for index in batch.clone() {
                match visitors.get(&index) {
                    Some(socket) => gathered.extend(receive(socket, files.len())?),
                    None => {
                        files.iter().try_for_each(|file| {
                            file.try_clone_to_owned().map(|copy| gathered.push(copy))
                        })?;
                    }
                }
            }
            let borrowed: Vec<_> = gathered.iter().map(AsFd::as_fd).collect();
            for socket in visitors.values() {
                send(socket, &[0], &borrowed)?;
                receive(socket, 0)?;
            }
            deal(batch, gathered, &mut take)?;
        }
        Ok(())
    }

    /// Returns the index of a visitor that belongs to the job.
    fn admit(&self, mut socket: &UnixStream) -> io::Result<usize> {
        check_user(socket)?;
        let (mut secret, mut index) = ([0; 16], [0; size_of::<usize>()]);
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        socket.read_exact(&mut secret)?;
        socket.read_exact(&mut index)?;
        socket.set_read_timeout(None)?;
        let index = usize::from_ne_bytes(index);
        let known =
            secret == self.ticket.secret.to_ne_bytes() && (1..self.ticket.pes).contains(&index);
        if known { Ok(index) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

/// The side of the PE with this `index` on the node, which is not 0. See [`Hub::serve`].
pub fn visit(
    ticket: Ticket,
    index: usize,
    files: &[BorrowedFd<'_>],
    mut take: impl FnMut(usize, Vec<OwnedFd>) -> io::Result<()>,
) -> io::Result<()> {
    let socket = UnixStream::connect_addr(&ticket.address()?)
        .map_err(|error| Errno::from_io_error(&error).map_or(error, explain))?;
    check_user(&socket)?;
    send(&socket, &ticket.greeting(index), &[])?;
    for batch in ticket.batches() {
        if batch.contains(&index) {
            receive(&socket, 0)?;
            send(&socket, &[0], files)?;
        }
        let gathered = receive(&socket, batch.len() * files.len())?;
        send(&socket, &[0], &[])?;
        deal(batch, gathered, &mut take)?;
    }
    Ok(())
}

fn deal(
    mut batch: std::ops::Range<usize>,
    gathered: Vec<OwnedFd>,
    take: &mut impl FnMut(usize, Vec<OwnedFd>) -> io::Result<()>,
) -> io::Result<()> {
    let each = gathered.len() / batch.len();
    let mut files = gathered.into_iter();
    batch.try_for_each(|index| take(index, files.by_ref().take(each).collect()))
}

fn check_user(socket: &UnixStream) -> io::Result<()> {
    if rustix::net::sockopt::socket_peercred(socket)?.uid == rustix::process::geteuid() {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other side runs as another user"))
}

/// A PE that has closed its end knows why. This gives it a moment to end the job with that cause.
fn explain(error: Errno) -> io::Error {
    if !matches!(error, Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED) {
        return error.into();
    }
    std::thread::sleep(Duration::from_secs(1));
    io::Error::new(io::ErrorKind::UnexpectedEof, "a PE of this node has gone")
}

fn send(socket: &UnixStream, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(files.is_empty() || control.push(SendAncillaryMessage::ScmRights(files)));
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
    })
    .map_err(explain)?;
    Ok(())
}

/// Receives one byte that carries `count` descriptors.
fn receive(socket: &UnixStream, count: usize) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        let byte = &mut [0];
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(byte)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })
    .map_err(explain)?;
    if received.bytes == 0 {
        return Err(explain(Errno::PIPE));
    }
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    // The kernel drops the descriptors that do not fit under the limit.
    if files.len() == count { Ok(files) } else { Err(Errno::MFILE.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shm::MemoryFile;

    #[test]
    fn another_user_is_refused_even_with_the_secret() {
        if !farside_tests::have_root() {
            return;
        }
        let ticket = Ticket { name: u128::from(std::process::id()) << 32, secret: 7, pes: 2 };
        let hub = Hub::open(ticket).unwrap();
        let stranger = std::thread::spawn(move || {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            let socket = UnixStream::connect_addr(&ticket.address().unwrap()).unwrap();
            send(&socket, &ticket.greeting(1), &[]).unwrap();
            (socket, visit(ticket, 1, &[], |_, _| Ok(())))
        });
        let (_socket, visited) = stranger.join().unwrap();
        for refusal in [hub.admit(&hub.listener.accept().unwrap().0).map(drop), visited] {
            assert_eq!(refusal.unwrap_err().to_string(), "the other side runs as another user");
        }
    }

    #[test]
    fn every_member_gets_every_file_and_a_visitor_without_the_secret_gets_none() {
        let ticket = Ticket { name: std::process::id().into(), secret: 7, pes: BATCH / 4 };
        let hub = Hub::open(ticket).unwrap();
        let member = |index: usize, hub: Option<Hub>, ticket| {
            let file = MemoryFile::create(c"test", index).unwrap();
            let mut seen = Vec::new();
            let take = |owner, files: Vec<OwnedFd>| {
                seen.push((owner, rustix::fs::fstat(&files[0])?.st_size as usize));
                Ok(())
            };
            let files = [file.as_fd()];
            match hub {
                Some(hub) => hub.serve(&files, take),
                None => visit(ticket, index, &files, take),
            }
            .map(|()| seen)
        };
        std::thread::scope(|scope| {
            let mut members = vec![scope.spawn(|| member(0, Some(hub), ticket))];
            assert!(member(1, None, Ticket { secret: 8, ..ticket }).is_err());
            members.extend((1..ticket.pes).map(|i| scope.spawn(move || member(i, None, ticket))));
            for member in members {
                let all: Vec<_> = (0..ticket.pes).map(|index| (index, index)).collect();
                assert_eq!(member.join().unwrap().unwrap(), all);
            }
        });
    }
}

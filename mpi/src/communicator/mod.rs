//! Groups and communicators.
//!
//! An intercommunicator is one communicator of the runtime's that holds both its groups, one after the other.

mod constructors;
mod group;
mod inter;
mod recovery;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

pub use constructors::*;
pub use group::*;
pub use inter::*;
use parking_lot::{Mutex, MutexGuard};
use rankwire::untyped;
pub use recovery::*;

use crate::caching::Attributes;
use crate::constants::*;
use crate::environment::{self, Errhandler};
use crate::handle::{Kind, Object, Ref, create, kind};
use crate::info::{Dictionary, Info};
use crate::topology::Topology;
use crate::{Error, Handle, Result};

pub type Comm = Ref<Communicator>;

pub struct Communicator {
    group: Group,
    /// The other group of an intercommunicator.
    remote: Option<Group>,
    rank: usize,
    /// The ranks of its own group and of those that it sends to, as the runtime numbers them.
    members: Range<usize>,
    peers: Range<usize>,
    /// Empty while `MPI_Comm_idup` is still at work.
    link: OnceLock<Link>,
    pub(crate) topology: Option<Arc<Topology>>,
    pub(crate) errhandler: Mutex<Errhandler>,
    pub(crate) attributes: Attributes,
    name: Mutex<Vec<u8>>,
    hints: Dictionary,
    failures: Mutex<Failures>,
}

/// Threads send and receive with no lock of ours. The program must order its collectives itself.
struct Link {
    messages: rankwire_runtime::Communicator,
    collectives: Mutex<rankwire::Comm>,
}

/// A program that has more communicators than this at once is leaking them, and is told so before memory runs out.
const MOST_COMMUNICATORS: usize = 1 << 16;

static LINKS: AtomicUsize = AtomicUsize::new(0);

impl Drop for Link {
    fn drop(&mut self) {
        LINKS.fetch_sub(1, Relaxed);
    }
}

fn has_room() -> bool {
    LINKS.load(Relaxed) < MOST_COMMUNICATORS
}

fn too_many() -> Error {
    error!(
        ERR_OTHER,
        "a rank has {MOST_COMMUNICATORS} communicators, which is the limit; free some with MPI_Comm_free"
    )
}

/// The hints that the standard defines for communicators. They are kept, and change nothing.
const HINTS: &[u8] = b"mpi_assert_";

static WORLD: OnceLock<Object<Communicator>> = OnceLock::new();
static SELF: OnceLock<Object<Communicator>> = OnceLock::new();

impl Kind for Communicator {
    kind!(Communicator, "communicator", Comm, COMM_NULL, ERR_COMM);

    #[inline(always)]
    fn predefined(number: u32) -> Option<&'static Object<Self>> {
        match number {
            COMM_WORLD if environment::is_running() => WORLD.get(),
            COMM_SELF if environment::is_running() => SELF.get(),
            _ => None,
        }
    }
}

/// Makes the predefined communicators.
pub(crate) fn open_predefined(world: rankwire::Comm) -> Result<()> {
    let id = untyped::messages(&world).reserve();
    let member = (world.rank(), id.id());
    let alone = untyped::open(id, "MPI_COMM_SELF".into(), world.rank(), vec![member]);
    for (place, number, inner) in [(&WORLD, COMM_WORLD, world), (&SELF, COMM_SELF, alone)] {
        let comm = Communicator::of(inner, Handle::new(ERRORS_ARE_FATAL).get()?)?;
        comm.name.lock().extend(handle_name(number).unwrap_or_default().bytes());
        place.get_or_init(|| Object::predefined(number, comm));
    }
    Ok(())
}

impl Communicator {
    /// One that has no link yet. `first` is the runtime's rank for the first member of this rank's group.
    fn new(
        group: Group,
        remote: Option<Group>,
        rank: usize,
        first: usize,
        errhandler: Errhandler,
    ) -> Self {
        let members = first..first + group.size();
        let peers = match &remote {
            None => members.clone(),
            Some(remote) if first == 0 => members.end..members.end + remote.size(),
            Some(_) => 0..first,
        };
        Self {
            group,
            remote,
            rank,
            members,
            peers,
            link: OnceLock::new(),
            topology: None,
            errhandler: Mutex::new(errhandler),
            attributes: Attributes::default(),
            name: Mutex::default(),
            hints: Dictionary::default(),
            failures: Mutex::default(),
        }
    }

    fn of(inner: rankwire::Comm, errhandler: Errhandler) -> Result<Self> {
        let comm =
            Self::new(Group::of(inner.world_ranks().into())?, None, inner.rank(), 0, errhandler);
        comm.connect(inner);
        Ok(comm)
    }

    /// A communicator of the same kind that has some of its members. An intercommunicator needs some of each group.
    fn part(&self, inner: rankwire::Comm) -> Result<Option<Self>> {
        if self.is_inter() {
            return inter::of(inner, &self.group, self.errhandler());
        }
        Self::of(inner, self.errhandler()).map(Some)
    }

    fn connect(&self, inner: rankwire::Comm) {
        LINKS.fetch_add(1, Relaxed);
        self.link.get_or_init(|| Link {
            messages: untyped::messages(&inner).share(),
            collectives: Mutex::new(inner),
        });
    }

    #[inline(always)]
    fn link(&self) -> Result<&Link> {
        self.link.get().ok_or_else(|| {
            error!(ERR_COMM, "the MPI_Comm_idup that makes this communicator is not complete")
        })
    }

    #[inline(always)]
    pub(crate) fn messages(&self) -> Result<&rankwire_runtime::Communicator> {
        Ok(&self.link()?.messages)
    }

    #[inline(always)]
    pub(crate) fn collectives(&self) -> Result<MutexGuard<'_, rankwire::Comm>> {
        Ok(self.link()?.collectives.lock())
    }

    #[inline(always)]
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub(crate) fn members(&self) -> Range<usize> {
        self.members.clone()
    }

    #[inline(always)]
    pub(crate) fn peers(&self) -> Range<usize> {
        self.peers.clone()
    }

    /// The runtime's rank for one that the program names as a source or a destination.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: i32) -> Result<usize> {
        let size = self.peers.len();
        ensure!(
            rank >= 0,
            ERR_RANK,
            "the rank is negative, or a constant that is not allowed here"
        );
        ensure!(
            (rank as usize) < size,
            ERR_RANK,
            "rank {rank} is out of range for a communicator of size {size}"
        );
        Ok(self.peers.start + rank as usize)
    }

    /// The reverse of that.
    #[inline(always)]
    pub(crate) fn rank_of_peer(&self, peer: usize) -> i32 {
        (peer - self.peers.start) as i32
    }

    #[inline(always)]
    pub(crate) fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    pub(crate) fn check_intra(&self) -> Result<()> {
        ensure!(!self.is_inter(), ERR_COMM, "this call does not take an intercommunicator");
        Ok(())
    }

    fn errhandler(&self) -> Errhandler {
        self.errhandler.lock().clone()
    }

    fn set_hints(&self, info: Option<Info>) {
        let entries = info.iter().flat_map(|info| info.entries());
        entries
            .filter(|(key, _)| key.starts_with(HINTS))
            .for_each(|(key, value)| self.hints.set(&key, &value));
    }
}

pub fn comm_size(comm: &Comm) -> Result<i32> {
    Ok(comm.members.len() as i32)
}

pub fn comm_rank(comm: &Comm) -> Result<i32> {
    Ok(comm.rank as i32)
}

pub fn comm_group(comm: &Comm) -> Result<Handle<Members>> {
    Ok(comm.group.hold())
}

pub fn comm_compare(comm: &Comm, other: &Comm) -> Result<i32> {
    let remote = match (&comm.remote, &other.remote) {
        _ if comm.is(other) => return Ok(IDENT),
        (Some(ours), Some(theirs)) => group_compare(ours, theirs)?,
        (None, None) => IDENT,
        _ => UNEQUAL,
    };
    // The constants are in order, from identical to unequal.
    Ok(group_compare(&comm.group, &other.group)?.max(remote).max(CONGRUENT))
}

pub fn comm_set_name(comm: &Comm, name: &[u8]) -> Result<()> {
    *comm.name.lock() = name.trim_ascii_end().into();
    Ok(())
}

pub fn comm_get_name(comm: &Comm) -> Result<Vec<u8>> {
    Ok(comm.name.lock().clone())
}

pub fn comm_set_info(comm: &Comm, info: Handle<Dictionary>) -> Result<()> {
    comm.set_hints(info.optional()?);
    Ok(())
}

pub fn comm_get_info(comm: &Comm) -> Result<Handle<Dictionary>> {
    create(comm.hints.clone())
}

pub fn comm_free(comm: &mut Handle<Communicator>) -> Result<()> {
    comm.free(|comm| {
        let deleted =
            comm.check_created().and_then(|()| comm.attributes.delete_all(comm.handle().number()));
        deleted.map_err(|error| error.on(Some(comm)))
    })
}

/// No process has been spawned by another.
pub fn comm_get_parent() -> Result<Handle<Communicator>> {
    Ok(Handle::NULL)
}

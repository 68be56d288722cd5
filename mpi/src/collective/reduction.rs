//! Reductions and scans.

use rankwire::untyped::{self, Across, SharedKernel};
use rankwire_runtime::Call;
use rankwire_runtime::payload::Untyped;

use super::movement::{is_piecewise, message};
use super::piecewise::Input;
use super::{
    Collective, Incoming, Op, Operator, Parts, Role, Target, check_apart, is_in_place, piecewise,
    rooted,
};
use crate::communicator::Comm;
use crate::datatype::{Buffer, Datatype, Type};
use crate::edge::Address;
use crate::{Caller, Handle, Result, environment};

/// What this rank brings to a reduction.
struct Operand {
    call: Call,
    mine: Untyped,
    kernel: SharedKernel,
}

/// Adds what the members of a reduction must agree on.
#[inline(always)]
fn reduction(call: Call, data: &Buffer, op: &Op) -> Call {
    let count = match data.datatype().element() {
        Some(element) if data.datatype().size() > element.size() => data.len() / element.size(),
        _ => data.count(),
    };
    let (operator, kind) = (op.name(), data.datatype().reduced().filter(|_| data.len() > 0));
    Call { operator, kind, count: Some(count), runs_user_code: op.is_users(), ..call }
}

impl Operand {
    #[inline(always)]
    fn new(caller: Caller, call: Call, data: &Buffer, op: &Op, comm: &Comm) -> Result<Self> {
        let (call, kernel) = (reduction(call, data, op), op.kernel(data.datatype())?);
        Ok(Self { call, mine: message(caller, data, comm)?, kernel })
    }

    /// Reduces within this rank's group of an intercommunicator, for some ranks of the other. With a `source`,
    /// it gives that group's result.
    fn across(
        self,
        comm: &Comm,
        to: std::ops::Range<usize>,
        source: Option<usize>,
    ) -> Result<Incoming> {
        // The ranks of the root's group know too little of the call to agree on more than its name.
        let call = Call { operator: "", kind: None, count: None, ..self.call };
        let across =
            Across { group: comm.members(), operand: Some((self.mine, self.kernel)), to, source };
        Ok(Incoming::OneIfRoot(untyped::reduce_across(&mut *comm.collectives()?, call, across)))
    }
}

/// The data of a reduction, which is in the place of its result if `sendbuf` says so.
#[inline(always)]
fn data(sendbuf: Address, result: &Buffer, comm: &Comm) -> Result<Buffer> {
    if is_in_place(sendbuf, comm) {
        return Ok(result.clone());
    }
    let data = Buffer::new(sendbuf, result.count() as i64, result.datatype().clone())?;
    check_apart(&data, result).map(|()| data)
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn reduce(
    caller: Caller,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: Handle<Type>,
    op: Handle<Operator>,
    root: i32,
    comm: &Comm,
) -> Result<Collective> {
    let (role, call) = rooted(caller, root, comm)?;
    let buffer = |address| Buffer::new(address, count, datatype.get()?);
    let result = (role == Role::Root).then(|| buffer(recvbuf)).transpose()?;
    let incoming = match (role, comm.is_inter()) {
        (Role::Root | Role::Idle, true) => {
            let source = result.as_ref().map(|_| comm.peers().start);
            let across = Across { group: comm.members(), operand: None, to: 0..0, source };
            Incoming::OneIfRoot(untyped::reduce_across(&mut *comm.collectives()?, call, across))
        }
        (Role::Leaf(root), true) => {
            Operand::new(caller, call, &buffer(sendbuf)?, &op.get()?, comm)?.across(
                comm,
                root..root + 1,
                None,
            )?
        }
        (_, false) => {
            let data = result
                .as_ref()
                .map_or_else(|| buffer(sendbuf), |result| data(sendbuf, result, comm))?;
            let Operand { call, mine, kernel } =
                Operand::new(caller, call, &data, &op.get()?, comm)?;
            Incoming::OneIfRoot(untyped::reduce(&mut *comm.collectives()?, call, mine, kernel))
        }
    };
    Ok(Collective::new(
        comm,
        incoming,
        result.map_or(Target::Nowhere, |result| Target::Reduced(result, 0)),
    ))
}

#[inline(always)]
pub fn allreduce(
    caller: Caller,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<Collective> {
    let result = Buffer::new(recvbuf, count, datatype.clone())?;
    let (data, len) = (data(sendbuf, &result, comm)?, result.len());
    if is_piecewise(comm, untyped::piecewise::suits_allreduce, len) {
        let (call, kernel) = (reduction(caller.collective(), &data, op), op.kernel(datatype)?);
        let ends = (Input::Lent(Parts::Even(data)), Target::Reduced(result, 0));
        return piecewise::start(caller, comm, ends, |comm, ends| {
            untyped::piecewise::allreduce(comm, call, len, kernel, ends)
        });
    }
    let operand = Operand::new(caller, caller.collective(), &data, op, comm)?;
    if comm.is_inter() {
        let incoming = operand.across(comm, comm.peers(), Some(comm.peers().start))?;
        return Ok(Collective::new(comm, incoming, Target::Reduced(result, 0)));
    }
    let request =
        untyped::allreduce(&mut *comm.collectives()?, operand.call, operand.mine, operand.kernel);
    Ok(Collective::of(comm, request, Incoming::One, Target::Reduced(result, 0)))
}

pub fn reduce_scatter(
    caller: Caller,
    sendbuf: Address,
    recvbuf: Address,
    counts: &[i64],
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<Collective> {
    counts.iter().try_for_each(|&count| crate::error::count(count).map(drop))?;
    let result = Buffer::new(recvbuf, counts[comm.rank()], datatype.clone())?;
    let is_in_place = is_in_place(sendbuf, comm);
    let total = counts.iter().fold(0_i64, |total, &count| total.saturating_add(count));
    let data = Buffer::new(if is_in_place { recvbuf } else { sendbuf }, total, datatype.clone())?;
    if !is_in_place {
        check_apart(&data, &result)?;
    }
    let operand = Operand::new(caller, caller.collective(), &data, op, comm)?;
    let bytes = counts.iter().map(|&count| count as usize * datatype.size());
    if comm.is_inter() {
        let target = Target::Reduced(result, bytes.take(comm.rank()).sum());
        return Ok(Collective::new(
            comm,
            operand.across(comm, comm.peers(), Some(comm.peers().start))?,
            target,
        ));
    }
    let Operand { call, mine, kernel } = operand;
    let counts = Vec::from_iter(bytes.map(|bytes| bytes / kernel.layout().0));
    let request = untyped::reduce_scatterv(&mut *comm.collectives()?, call, mine, &counts, kernel);
    Ok(Collective::new(comm, Incoming::One(request), Target::Reduced(result, 0)))
}

pub fn reduce_scatter_block(
    caller: Caller,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<Collective> {
    reduce_scatter(caller, sendbuf, recvbuf, &vec![count; comm.members().len()], datatype, op, comm)
}

pub fn scan(
    caller: Caller,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<Collective> {
    comm.check_intra()?;
    let result = Buffer::new(recvbuf, count, datatype.clone())?;
    let Operand { call, mine, kernel } =
        Operand::new(caller, caller.collective(), &data(sendbuf, &result, comm)?, op, comm)?;
    let request = untyped::scan(&mut *comm.collectives()?, call, mine, kernel);
    Ok(Collective::new(comm, Incoming::One(request), Target::Reduced(result, 0)))
}

pub fn exscan(
    caller: Caller,
    sendbuf: Address,
    recvbuf: Address,
    count: i64,
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<Collective> {
    comm.check_intra()?;
    // Rank 0 gets no result, so it need not give a buffer for one.
    let result = (comm.rank() > 0 || !recvbuf.is_null())
        .then(|| Buffer::new(recvbuf, count, datatype.clone()))
        .transpose()?;
    let data = result.as_ref().map_or_else(
        || Buffer::new(sendbuf, count, datatype.clone()),
        |result| data(sendbuf, result, comm),
    )?;
    let Operand { call, mine, kernel } =
        Operand::new(caller, caller.collective(), &data, op, comm)?;
    let request = untyped::exscan(&mut *comm.collectives()?, call, mine, kernel);
    Ok(Collective::new(
        comm,
        Incoming::OneIfRoot(request),
        result.map_or(Target::Nowhere, |result| Target::Reduced(result, 0)),
    ))
}

pub fn reduce_local(
    inbuf: Address,
    inoutbuf: Address,
    count: i64,
    datatype: &Datatype,
    op: &Op,
) -> Result<()> {
    let (left, right) = (
        Buffer::new(inbuf, count, datatype.clone())?,
        Buffer::new(inoutbuf, count, datatype.clone())?,
    );
    check_apart(&left, &right)?;
    let (kernel, pool) = (op.kernel(datatype)?, environment::runtime()?.pool());
    let mut result = pool.allocate(right.len(), kernel.layout().1)?;
    kernel.combine(&mut result, &left.packed(pool)?, &right.packed(pool)?);
    right.unpack(0, &result);
    Ok(())
}

//! One call of each operation, written as a program would write it.

use rankwire::{Buffer, BufferMut, Comm, Result, Value, op::Sum};

use super::{
    contents::{Contents, Term},
    operation::{Operation, WINDOW},
};

const DATA: u32 = 0;
const ANSWER: u32 = 1;

/// The rkyv value of `pingpong-value`.
#[derive(rkyv::Archive, rkyv::Serialize)]
struct ValueMessage {
    sender: u64,
    label: String,
    contents: Vec<u8>,
}

/// An operation, and what its calls share.
pub(super) struct Case {
    operation: Operation,
    bytes: usize,
    /// The arrays that `pingpong-slice` and `copy` read and write.
    arrays: [Vec<u8>; 2],
}

impl Case {
    pub(super) fn new(operation: Operation, bytes: usize) -> Self {
        let len =
            if matches!(operation, Operation::PingpongSlice | Operation::Copy) { bytes } else { 0 };
        Self { operation, bytes, arrays: [vec![0; len], vec![0; len]] }
    }
}

pub(super) async fn call(
    comm: &mut Comm,
    &mut Case { operation, bytes, arrays: [ref mut out, ref mut into] }: &mut Case,
    contents: &mut impl Contents,
) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let my_block = rank * bytes..(rank + 1) * bytes;
    match (operation, rank) {
        (Operation::Pingpong, 0) => {
            comm.send(1, DATA, fresh(comm, bytes, contents)).await?;
            contents.consume(1, 0..bytes, &comm.recv::<Buffer<u8>>(1, DATA).await?.data);
        }
        (Operation::Pingpong, 1) => {
            contents.consume(0, 0..bytes, &comm.recv::<Buffer<u8>>(0, DATA).await?.data);
            comm.send(0, DATA, fresh(comm, bytes, contents)).await?;
        }
        (Operation::PingpongValue, 0) => {
            send_value(comm, 1, bytes, contents).await?;
            receive_value(comm, 1, bytes, contents).await?;
        }
        (Operation::PingpongValue, 1) => {
            receive_value(comm, 0, bytes, contents).await?;
            send_value(comm, 0, bytes, contents).await?;
        }
        (Operation::PingpongSlice, 0 | 1) => {
            for sender in [0, 1] {
                if rank == sender {
                    contents.produce(rank, out);
                    comm.blocking_send(1 - rank, DATA, out)?;
                } else {
                    comm.blocking_recv(sender, DATA, into)?;
                    contents.consume(sender, 0..bytes, into);
                }
            }
        }
        (Operation::Stream, 0) => {
            for _ in 0..WINDOW {
                comm.send(1, DATA, fresh(comm, bytes, contents)).await?;
            }
            comm.recv::<Buffer<u8>>(1, ANSWER).await?;
        }
        (Operation::Stream, 1) => {
            for _ in 0..WINDOW {
                contents.consume(0, 0..bytes, &comm.recv::<Buffer<u8>>(0, DATA).await?.data);
            }
            comm.send(0, ANSWER, [0_u8]).await?;
        }
        (
            Operation::Pingpong
            | Operation::PingpongValue
            | Operation::PingpongSlice
            | Operation::Stream,
            _,
        ) => {}
        (Operation::Barrier, _) => comm.barrier().await?,
        (Operation::Bcast, _) => {
            let data = (rank == 0).then(|| fresh(comm, bytes, contents));
            let data = comm.bcast(0, data).await?;
            if rank != 0 {
                contents.consume(0, 0..bytes, &data);
            }
        }
        (Operation::Scatter, _) => {
            let parts = (rank == 0).then(|| fresh(comm, bytes * size, contents).split_even(size));
            contents.consume(0, my_block, &comm.scatter(0, parts).await?);
        }
        (Operation::Gather, _) => {
            let mine = fresh(comm, bytes, contents);
            for (from, part) in comm.gather(0, mine).await?.iter().flatten().enumerate() {
                contents.consume(from, 0..bytes, part);
            }
        }
        (Operation::Allgather, _) => {
            let mine = fresh(comm, bytes, contents);
            for (from, part) in comm.allgather(mine).await?.iter().enumerate() {
                contents.consume(from, 0..bytes, part);
            }
        }
        (Operation::Allreduce, _) => {
            let sums = comm.allreduce(terms::<f64>(comm, bytes, contents), Sum).await?;
            contents.consume_sums(size, 0..bytes / 8, &sums);
        }
        (Operation::AllreduceF32, _) => {
            let sums = comm.allreduce(terms::<f32>(comm, bytes, contents), Sum).await?;
            contents.consume_sums(size, 0..bytes / 4, &sums);
        }
        (Operation::Reduce, _) => {
            if let Some(sums) = comm.reduce(0, terms::<f64>(comm, bytes, contents), Sum).await? {
                contents.consume_sums(size, 0..bytes / 8, &sums);
            }
        }
        (Operation::ReduceScatter, _) => {
            let count = bytes / 8;
            let sums =
                comm.reduce_scatter(terms::<f64>(comm, count * 8 * size, contents), Sum).await?;
            contents.consume_sums(size, rank * count..(rank + 1) * count, &sums);
        }
        (Operation::Copy, _) => {
            contents.produce(rank, out);
            into.copy_from_slice(std::hint::black_box(out));
            contents.consume(rank, 0..bytes, into);
        }
        (Operation::Alltoallv, _) => {
            let parts = fresh(comm, bytes * size, contents).split_even(size);
            for (from, part) in comm.alltoallv(parts).await?.iter().enumerate() {
                contents.consume(from, my_block.clone(), part);
            }
        }
    }
    Ok(())
}

/// A pooled buffer, newly written.
fn fresh(comm: &Comm, bytes: usize, contents: &mut impl Contents) -> Buffer<u8> {
    let mut data = comm.buffer_for_overwrite(bytes);
    contents.produce(comm.rank(), &mut data);
    data.freeze()
}

/// A pooled buffer of newly written terms of a sum.
fn terms<T: Term>(comm: &Comm, bytes: usize, contents: &mut impl Contents) -> BufferMut<T> {
    let mut terms = comm.buffer_for_overwrite(bytes / size_of::<T>());
    contents.produce_terms(comm.rank(), &mut terms);
    terms
}

async fn send_value(
    comm: &Comm,
    to: usize,
    bytes: usize,
    contents: &mut impl Contents,
) -> Result<()> {
    let sender = comm.rank() as u64;
    let mut message = ValueMessage { sender, label: "pingpong".into(), contents: vec![0; bytes] };
    contents.produce(comm.rank(), &mut message.contents);
    comm.send(to, DATA, comm.value(&message)?).await
}

async fn receive_value(
    comm: &Comm,
    from: usize,
    bytes: usize,
    contents: &mut impl Contents,
) -> Result<()> {
    let message = comm.recv::<Value<ValueMessage>>(from, DATA).await?.data;
    contents.consume(message.sender.to_native() as usize, 0..bytes, &message.contents);
    Ok(())
}

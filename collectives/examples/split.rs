//! Sub-communicators: by parity, all in one, and one each.

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let rank = world.rank();

        let parity = world.split(rank % 2, 0).await?;
        assert!(parity.world_ranks().iter().copied().eq((rank % 2..world.size()).step_by(2)));
        assert_eq!(parity.translate(parity.rank(), &world), Some(rank));
        if parity.rank() == 0 {
            println!("color {} has world ranks {:?}", rank % 2, parity.world_ranks());
        }

        let (together, twin) = (world.split(0, 0).await?, world.dup().await?);
        assert_eq!((together.rank(), together.world_ranks()), (twin.rank(), twin.world_ranks()));

        let alone = world.split(rank, 0).await?;
        assert_eq!((alone.rank(), alone.world_ranks()), (0, &[rank][..]));
        Ok(())
    })
}

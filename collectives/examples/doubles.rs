//! Broadcast, scatter and gather of an array of doubles.

use rankwire::Buffer;

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let is_root = world.rank() == 0;
        let numbers = is_root.then(|| Buffer::from_iter((0..1000).map(f64::from)));

        // Only the root knows the factor and the length; both travel with the data.
        let factor = world.bcast(0, is_root.then_some(2.5_f64)).await?;
        let mine = world.scatter(0, numbers.map(|all| all.split_even(world.size()))).await?;
        let scaled: Vec<f64> = mine.iter().map(|number| number * factor).collect();

        if let Some(parts) = world.gather(0, scaled).await? {
            let all = parts.concat();
            assert!(all.iter().copied().eq((0..1000).map(|number| f64::from(number) * 2.5)));
            println!("{} numbers from {} ranks, the last is {}", all.len(), parts.len(), all[999]);
        }
        Ok(())
    })
}

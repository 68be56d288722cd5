//! Jobs under valgrind. They need it installed, so `.ci/lab` runs them.

use crate::scene::{Launch, Scene};

#[test]
#[ignore = "needs valgrind"]
fn two_ranks_are_clean_on_both_links() {
    let scene = Scene::new();
    scene.write("quic.supp", include_str!("../../valgrind.supp"));
    let valgrind = "valgrind -q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite";
    for (link, more) in [("auto", ""), ("quic", " --suppressions=quic.supp")] {
        for operation in ["pingpong-slice", "allreduce"] {
            let mut bench =
                scene.rankwire(&format!("bench -n 2 --transport {link} {operation} 8 300000"));
            bench.args(["--wrapper", &format!("{valgrind}{more}")]).finish().expect(0);
        }
    }
}

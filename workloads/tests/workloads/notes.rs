use std::fs;
use std::sync::mpsc;

use rankwire::Local;
use rankwire_workloads::matrix::{self, Wanted};
use rankwire_workloads::table::Input;

/// What 3 ranks have to say about `text` as a matrix, which must be the same shared and dealt out.
fn notes_on(text: &'static str, header: bool) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let (name, (sender, notes)) = (file.path().display().to_string(), mpsc::channel());
    let job = Local::new(3).run(async |mut world| {
        for input in [Input::file(&name), Input::stream(&name, text.as_bytes())] {
            let sender = sender.clone();
            let input = input.header(header).on_note(move |note| sender.send(note.into()).unwrap());
            matrix::of_table(&mut world, input, Wanted::Both).await?;
        }
        Ok(())
    });
    job.unwrap();
    let mut shared: Vec<_> =
        notes.try_iter().map(|note: String| note[name.len() + 2..].to_owned()).collect();
    let dealt = shared.split_off(shared.len() / 2);
    assert_eq!(shared, dealt);
    shared
}

#[test]
fn what_is_skipped_but_might_be_data_gets_a_note() {
    let above = |line| format!("line {line}: rows of empty cells above the data are skipped");
    let guess = "line 1: `a,b` is taken for a header; pass --header to confirm it";
    assert_eq!(notes_on("a,b\n1,2\n", false), [guess]);
    assert_eq!(notes_on("\u{feff},\r\n1,2\r\n", false), [above(1)]);
    assert_eq!(notes_on("Sales,\n,\na,b\n1,2\n", true), ["line 1: `Sales,` is taken for a title"]);
    assert_eq!(
        notes_on("1,2\n3,4\n\n,\n,", false),
        ["line 4: rows of empty cells below the data are skipped"]
    );
    assert_eq!(
        notes_on("1,2,\n3,4,\n", false),
        ["line 1: empty cells at the ends of rows are skipped"]
    );
    assert!(notes_on("a\tb\n1\t2\n", false)[0].contains("`a b` is taken for a header"));
}

#[test]
fn what_cannot_be_data_gets_none() {
    assert_eq!(notes_on("# a, b\n\n1,2\n \n3,4\n\n", false), [""; 0]);
    assert_eq!(notes_on("\nv\n1\n2\n3\n\n", true), [""; 0]);
    assert_eq!(notes_on("# remark\na,b,\n1,2,\n", true), [""; 0]);
    assert_eq!(notes_on("2019 2020\n\t\n1 2 \n", true), [""; 0]);
}

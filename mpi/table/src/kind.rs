//! The kinds of parameters: their types in C and in Rust, and how a value passes between the two.

use crate::function::{Mode, Parameter};

/// The kinds of integers whose constants differ between the faces.
pub(crate) const TRANSLATED: [&str; 12] = [
    "rank",
    "tag",
    "error",
    "thread",
    "order",
    "distribution",
    "combiner",
    "typeclass",
    "comparison",
    "topology",
    "split",
    "keyval",
];

/// The handles of objects that the core keeps.
const OBJECTS: [&str; 6] = ["Comm", "Group", "Datatype", "Op", "Info", "Errhandler"];

/// A kind that is one value in C.
pub(crate) struct Scalar {
    pub c: String,
    pub rust: &'static str,
    /// Expressions in `$` that give the core's value, which may fail with `?`, and the face's.
    pub read: String,
    pub write: String,
}

/// One parameter of the C function.
pub(crate) struct Raw {
    pub name: String,
    pub c: String,
    pub rust: String,
}

impl Parameter {
    pub(crate) fn is_read_only(&self) -> bool {
        matches!(self.mode, Mode::In | Mode::Const)
    }

    /// Whether it is a handle that is looked up before the call.
    pub(crate) fn is_object(&self) -> bool {
        self.is_read_only() && OBJECTS.contains(&self.kind)
    }

    /// The parameters that it has in C. In a `large` twin, counts and displacements are wider.
    pub(crate) fn raw(&self, large: bool) -> Vec<Raw> {
        let part = |suffix: &str, mode, kind, length| {
            let [mut raw] = Self { mode, kind, length, ..*self }.raw(large).try_into().ok()?;
            raw.name += suffix;
            Some(raw)
        };
        let (one, many) = (
            |suffix, kind| part(suffix, Mode::In, kind, None),
            |suffix, kind| part(suffix, Mode::In, kind, Some("")),
        );
        let address = || part("buf", self.mode, "address", None);
        let parts = match self.kind {
            "buffer" => vec![address(), one("count", "count"), one("type", "Datatype")],
            "blocks" => {
                let displs = many("displs", "displ");
                vec![address(), many("counts", "count"), displs, one("type", "Datatype")]
            }
            "typed_blocks" | "far_blocks" => {
                let displs = if self.kind == "far_blocks" { "Aint" } else { "displ" };
                let (counts, types) = (many("counts", "count"), many("types", "Datatype"));
                vec![address(), counts, many("displs", displs), types]
            }
            "text" => {
                vec![part("", Mode::Out, "string", None), part("len", Mode::Out, "int", None)]
            }
            _ => return vec![self.single(large)],
        };
        parts.into_iter().flatten().collect()
    }

    fn single(&self, large: bool) -> Raw {
        let Scalar { c, rust, .. } = scalar(self.kind, large);
        let constant = if self.is_read_only() { "const " } else { "" };
        let (c, rust) = match self.kind {
            "address" | "pointer" if self.mode == Mode::Const => {
                ("const void *".into(), rust.into())
            }
            // The standard declares a place for a pointer as a pointer.
            "pointer" if !self.is_read_only() => (c, "*mut usize".into()),
            "range" => ("int (*)[3]".into(), format!("*mut {rust}")),
            "string" | "Status" | "F_status" => {
                (format!("{constant}{c} *"), format!("*mut {rust}"))
            }
            _ if self.length.is_none() && self.is_read_only() => (c, rust.into()),
            _ => (format!("{constant}{c} *"), format!("*mut {rust}")),
        };
        Raw { name: self.name.into(), c, rust }
    }
}

pub(crate) fn scalar(kind: &str, large: bool) -> Scalar {
    let new = |c: &str, rust, read: &str, write: &str| Scalar {
        c: c.into(),
        rust,
        read: read.into(),
        write: write.into(),
    };
    // The core counts in 64 bits, whatever the caller does.
    let (narrow, address, wide) = (
        || new("int", "c_int", "i64::from($)", "narrow($)"),
        || new("MPI_Aint", "isize", "$ as i64", "$ as isize"),
        |c| new(c, "i64", "$", "$"),
    );
    let callback = |make: &str| {
        new(&format!("MPI_{kind} *"), "usize", &format!("callback::{make}::<This>($)?"), "")
    };
    match kind.trim_end_matches('?') {
        "int" | "weight" => new("int", "c_int", "$", "$"),
        "bool" => new("int", "c_int", "$ != 0", "c_int::from($)"),
        "Fint" => new("MPI_Fint", "c_int", "$", "$"),
        "double" => new("double", "f64", "$", "$"),
        "void" => new("void", "()", "", ""),
        "range" => new("int", "[c_int; 3]", "$", "$"),
        "count" | "size" if large => wide("MPI_Count"),
        "displ" if large => address(),
        "count" | "displ" => narrow(),
        "Aint" | "size" => address(),
        "Count" => wide("MPI_Count"),
        "Offset" => wide("MPI_Offset"),
        "address" => new("void *", "usize", "Address::new($)", ""),
        "pointer" => new("void *", "usize", "$", "$"),
        "string" => new("char", "c_char", "", ""),
        "Status" => new("MPI_Status", "u8", "", ""),
        "F_status" => new("MPI_Fint", "u8", "", ""),
        "User_function" => callback("operator"),
        "Comm_errhandler_function" => callback("error_handler"),
        "Grequest_query_function" => callback("query"),
        "Grequest_free_function" => callback("free"),
        "Grequest_cancel_function" => callback("cancel"),
        "Copy_function" | "Comm_copy_attr_function" | "Type_copy_attr_function" => callback("copy"),
        "Delete_function" | "Comm_delete_attr_function" | "Type_delete_attr_function" => {
            callback("delete")
        }
        kind if TRANSLATED.contains(&kind) => {
            new("int", "c_int", &format!("{kind}_in($)"), &format!("{kind}_out($)"))
        }
        kind if kind.starts_with('`') => new(kind.trim_matches('`'), "usize", "", ""),
        kind if kind.starts_with("T_event") && kind.ends_with("_function") => {
            new(&format!("MPI_{kind}"), "usize", "", "")
        }
        kind if kind.contains("_function") => new(&format!("MPI_{kind} *"), "usize", "", ""),
        kind if kind.starts_with(char::is_uppercase) => {
            let (read, write) = ("Handle::new(handle_in($))", "handle_out($.number())");
            new(&format!("MPI_{kind}"), "usize", read, write)
        }
        kind => panic!("there is no kind {kind}"),
    }
}

//! Holds the bindings against the system's headers, by having the C compiler check what Rust believes.

use std::mem::offset_of;

use super::log::{CONTINUE, LEVEL_ERROR, LEVEL_WARN, STOP};
use super::sys::*;

/// Newer headers may append fields, so offsets and field sizes must agree, and a structure's size need not.
macro_rules! fields {
    ($($type:ident { $($field:ident),* })*) => {
        [$($(format!(
            "offsetof({0}, {1}) == {2} && sizeof((({0} *)0)->{1}) == {3}",
            stringify!($type),
            stringify!($field),
            offset_of!($type, $field),
            size_of_val(&$type::default().$field),
        )),*),*]
    };
}

#[test]
fn bindings_agree_with_the_installed_headers() {
    let header = std::path::Path::new("/usr/include/ucp/api/ucp.h");
    if !farside_tests::require(header.exists(), "libucx-dev") {
        return;
    }
    let fields = fields! {
        ucp_params_t { field_mask, features, mt_workers_shared, estimated_num_eps }
        ucp_worker_params_t { field_mask, thread_mode, flags, client_id }
        ucp_worker_attr_t { field_mask, thread_mode, address, address_length }
        ucp_ep_params_t { field_mask, address, err_mode, err_handler, user_data, local_sockaddr }
        ucp_err_handler_t { cb, arg }
        ucp_mem_map_params_t { field_mask, address, length, flags, prot }
        ucp_request_param_t { op_attr_mask, flags, cb, datatype, user_data, reply_buffer, memh }
        ucp_am_handler_param_t { field_mask, id, flags, cb, arg }
        ucp_am_recv_param_t { recv_attr }
        ucp_dt_iov_t { buffer, length }
    };
    let constants = include_str!("sys.rs").lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("pub const ")?.split_once(':')?;
        let value = rest.split_once("= ")?.1.trim_end_matches(';');
        let grows =
            name.starts_with("UCP_API_") || (name.ends_with("_LAST") && name != "UCS_ERR_LAST");
        (!grows).then(|| format!("{name} == {value}"))
    });
    let others = [
        "sizeof(ucs_status_t) == 1".into(),
        format!("UCS_LOG_LEVEL_ERROR == {LEVEL_ERROR} && UCS_LOG_LEVEL_WARN == {LEVEL_WARN}"),
        format!("UCS_LOG_FUNC_RC_STOP == {STOP} && UCS_LOG_FUNC_RC_CONTINUE == {CONTINUE}"),
    ];
    let claims: Vec<String> = constants.chain(fields).chain(others).collect();
    assert!(claims.len() > 100);
    let headers = "#include <ucp/api/ucp.h>\n#include <ucs/debug/log_def.h>";
    farside_tests::assert_in_c(&["-w"], headers, claims);
}

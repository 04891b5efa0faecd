/** The generated messages of `turnkeeper.v1`, for `call` and for each view's `proto`. */
export * from "./gen/turnkeeper/v1/events_pb.js";
export * from "./gen/turnkeeper/v1/keeper_pb.js";
export * from "./gen/turnkeeper/v1/types_pb.js";
export * from "./gen/turnkeeper/v1/views_pb.js";

# The driver of transformers_parity.py. It is no part of the product.
add_executable(loss_and_gradients EXCLUDE_FROM_ALL loss_and_gradients.cpp)
target_link_libraries(loss_and_gradients PRIVATE quaver_training)
set_target_properties(loss_and_gradients PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/checks)
